"""`stopwatch.py FILE COMMAND...` writes the command's time, peak memory and status to FILE.

A child's peak memory starts at its parent's, so the parent must be small: it imports nothing.
"""

import os
import sys
import time


def main() -> None:
    import signal

    report, *argv = sys.argv[1:]
    start = time.perf_counter()
    try:
        child = os.posix_spawnp(argv[0], argv, os.environ, setsigdef=[signal.SIGPIPE])
    except OSError as error:
        sys.exit(f"cannot start {argv[0]}: {error.strerror}")
    _, status, usage = os.wait4(child, 0)
    took = time.perf_counter() - start
    with open(report, "w") as file:  # noqa: PTH123
        file.write(f"{took} {usage.ru_maxrss * 1024} {os.waitstatus_to_exitcode(status)}")


if __name__ == "__main__":
    main()
