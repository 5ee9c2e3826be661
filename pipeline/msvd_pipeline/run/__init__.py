"""One run: from inputs and settings to one published store."""
