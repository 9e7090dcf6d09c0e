"""Parts of arrays: views, and reading or storing by a key."""
