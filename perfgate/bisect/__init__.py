"""The bisect: finds the release that brought a fault, and the part of it that carries the fault."""
