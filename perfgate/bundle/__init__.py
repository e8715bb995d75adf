"""The bundle: a regression written up for the driver's vendor, with a reproducer."""
