"""`perfgate outliers` names the nodes and devices that differ from their peers."""
