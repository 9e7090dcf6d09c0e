"""A target's objects. Its memory is untrusted, so every length and chain here has a bound."""
