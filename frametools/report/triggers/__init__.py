"""What makes a report happen: a signal, an interval or a crash."""
