"""A bundle describes a regression to the driver's vendor, and includes a reproducer."""
