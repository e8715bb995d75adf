"""The gate: compares a candidate stack with a baseline. Its loop is in gate.py."""
