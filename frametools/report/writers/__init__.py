"""Turns a report into text, JSON or HTML."""
