"""The version, which a controller and its agents must share."""

__version__ = "0.1.0"
