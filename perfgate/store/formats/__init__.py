"""One reader for each other tool's results."""
