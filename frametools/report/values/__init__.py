"""One bounded line about any value, with secrets masked."""
