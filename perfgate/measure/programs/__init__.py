"""A program is a command or a pytest suite of the user's. It runs once for each side and round."""
