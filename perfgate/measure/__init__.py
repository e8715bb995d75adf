"""Measuring on this node: installs stacks, finds devices, and drives workers through rounds."""
