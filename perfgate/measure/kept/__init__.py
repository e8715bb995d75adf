"""Keeps a runnable copy of a node's installed driver, for a duel after an upgrade replaces it."""
