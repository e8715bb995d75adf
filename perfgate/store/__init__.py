"""This package reads and writes files: perfgate's own, and other tools' results."""
