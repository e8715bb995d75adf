"""Starts a worker in any interpreter that has numpy and the backend's binding.

It makes perfgate importable, and none of the packages that are installed beside it.
"""

import gc
import importlib.util
import os
import sys


def main() -> None:
    # Drivers print to stdout. Keep it for replies, and let them have stderr.
    replies = os.dup(1)
    os.dup2(2, 1)
    gc.disable()  # A collection would show as a stall.
    package = __file__.rsplit("/", 2)[0]
    spec = importlib.util.spec_from_file_location("perfgate", f"{package}/__init__.py")
    assert spec and spec.loader
    sys.modules["perfgate"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["perfgate"])

    try:
        from perfgate.node.worker import serve
    except ModuleNotFoundError as error:
        from perfgate.node.wire import encode

        fault = {"fault": "worker-failed", "message": str(error), "module_missing": True}
        os.write(replies, encode(fault))
    else:
        serve(replies)


if __name__ == "__main__":
    main()
