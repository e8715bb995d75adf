"""The one process that a runtime starts in an image. All workers and commands are started by it.

Starting a container for each of them would take longer than most rounds do. It answers questions
about the image's files on stdin, as a worker does, and ends the container when that closes.
Programs arrive through a socket, from `supervisor.py`, with their streams and their orders.
"""

import marshal
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

_LISTENER = socket.socket(socket.AF_UNIX)


def hello(address: str) -> dict[str, Any]:
    folder, name = os.path.split(address)
    os.chdir(folder)  # A socket's path may have only 108 bytes.
    _LISTENER.bind(name)
    _LISTENER.listen(socket.SOMAXCONN)
    os.chdir("/")
    return {"env": dict(os.environ), "python": sys.executable}


def locate(names: list[str], path: str, folder: str) -> list[str]:
    from perfgate.node.probes.libraries import locate

    return sorted(locate(names, path, folder))


def hash_files(paths: list[str], digests: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    from perfgate.node.probes.libraries import sha256_or_empty

    return [sha256_or_empty(path, digests) for path in paths], digests


def driver_named_by(icd: str) -> dict[str, str]:
    """Returns the real path of the library that a manifest or a link leads to."""
    from perfgate.node.apis.opencl import OpenCL
    from perfgate.node.apis.vulkan import Vulkan

    try:
        for api in (OpenCL(), Vulkan()):
            icd = api.library_in(Path(icd)) if api.is_manifest(Path(icd)) else icd
        return {"library": os.path.realpath(icd, strict=True) if "/" in icd else icd}
    except (OSError, ValueError) as error:
        return {"refusal": str(error)}


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _supervise(connection: socket.socket) -> None:
    """Runs one program as a supervisor on the host would, and sends back its wait status."""
    from perfgate.supervisor import supervise

    os.setsid()
    _, (*streams, orders), _, _ = socket.recv_fds(connection, 1, 4)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with connection.makefile("rb") as file:
        request, folder, cores = marshal.loads(file.read())
    os.chdir(folder if os.access(folder, os.X_OK) else "/")
    # An engine's container does not inherit the cores that a scheduler gave to the job.
    os.sched_setaffinity(0, os.sched_getaffinity(0).intersection(cores) or os.sched_getaffinity(0))
    connection.sendall(b"%d" % supervise(orders, *request))


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this is the image's Python
        sys.exit(f"perfgate needs Python 3.11 or later, and {sys.executable} is older")
    sys.modules["perfgate"] = ModuleType("perfgate")
    sys.modules["perfgate"].__path__ = [str(Path(__file__).parents[3])]
    import perfgate.supervisor  # noqa: F401 - each fork then has it
    from perfgate.node import wire

    signal.signal(signal.SIGCHLD, _reap)
    sources: list[Any] = [sys.stdin]
    while True:
        if sys.stdin in select.select(sources, [], [])[0]:
            if not (request := wire.decode(sys.stdin.buffer.readline())):
                return
            value = globals()[request["do"]](**request["args"])
            sys.stdout.buffer.write(wire.encode({"value": value}))
            sys.stdout.buffer.flush()
            sources = [sys.stdin, _LISTENER]
            continue
        with _LISTENER.accept()[0] as connection:
            if not os.fork():
                try:
                    _LISTENER.close()
                    _supervise(connection)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    main()
