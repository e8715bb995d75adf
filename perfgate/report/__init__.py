"""This package shows a verdict to people and to programs."""
