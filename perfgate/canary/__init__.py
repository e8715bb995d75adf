"""The canary: rolls a stack out over a fleet, or judges a rollout that another tool made."""
