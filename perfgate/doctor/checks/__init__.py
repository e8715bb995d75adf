"""The checks that an operator does by hand. They need no root, and change nothing."""
