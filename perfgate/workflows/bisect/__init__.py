"""Finds the release that brought a fault, and then the part of it that carries the fault."""
