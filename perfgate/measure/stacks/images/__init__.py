"""A container image as a stack: its digest, the runtimes, and the container that serves it."""
