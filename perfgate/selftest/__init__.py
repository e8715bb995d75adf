"""The selftest finds out whether perfgate works on the devices of this node."""
