"""The doctor checks a node's drivers, devices and host, and says what to mend."""
