"""Intervals and the sequential rule, as pure functions of arrays.

scipy loads each part on first use, so what judges nothing does not pay for it.
"""
