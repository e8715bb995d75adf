"""The statistical methods, as pure functions of arrays.

scipy loads each part on first use, so a command that judges nothing does not pay for it.
"""
