"""`perfgate calibrate` compares a stack with itself, to show what a node's noise allows."""
