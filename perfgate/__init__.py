"""A performance gate for GPU and accelerator drivers."""

from typing import TYPE_CHECKING

from perfgate.version import __version__

if TYPE_CHECKING:
    from perfgate.api import InputError, compare, load, probe

__all__ = ["InputError", "__version__", "compare", "load", "probe"]


def __getattr__(name: str) -> object:
    # Every worker and `--help` import this package, and must not pay for more.
    if name in __all__:
        from perfgate import api

        return getattr(api, name)
    raise AttributeError(f"module 'perfgate' has no attribute {name!r}")
