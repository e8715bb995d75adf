"""Times `perfgate doctor --probe` on eight stand-in H100, beside the driver's published start."""

import tempfile
from pathlib import Path
from statistics import median

from common import table
from gpu_nodes import Site  # It also puts the tests' stand-ins on the path.

from tests.support.nodes import H100, NO_PERSISTENCE, PUBLISHED_START, R580

CONTEXT = {"CONTEXT_US": 400_000}  # This is an estimate, and counts as the probe's own time.
HANG = {"FAULT_KERNEL": "salted", "FAULT_CARD": 7, "HANGS": 1}
CASES = {
    "healthy": (PUBLISHED_START, 0),
    "without persistence mode": (NO_PERSISTENCE, 0),
    "the last card hangs": (PUBLISHED_START | HANG, 1),
}
REPEATS = 3


def rows(folder):
    for number, (name, (settings, code)) in enumerate(CASES.items()):
        site = Site(folder / str(number), H100, R580, **settings, **CONTEXT)
        runs = [site("doctor", "--probe", "--cards", 8) for _ in range(REPEATS)]
        assert {(run.code, len(run.lines)) for run in runs} == {(code, 1)}, runs
        start = (settings["START_US"] + 7 * settings.get("START_US_EACH", 0)) / 1e6
        beyond = median(run.seconds for run in runs) - start
        cpu = median(run.cpu_seconds for run in runs)
        yield name, f"{start:.1f} s", f"{beyond:.1f} s", f"{cpu:.1f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table(["node", "driver's start", "beyond it", "CPU"], rows(Path(scratch)))
