"""Calibration: compares a stack with itself, to show what this node's noise allows."""
