"""The user's own commands and pytest suites: one fresh process for each side and round."""
