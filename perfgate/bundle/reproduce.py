"""python reproduce.py good|bad: runs the benchmark in case.json under the driver that is loaded.

With `--time COMMAND...` in place of the side, it gives that command's time and memory.
The code that measures is the gate's own. It is in worker.zip, which is unpacked beside this script.
"""

# ruff: noqa: T201

import ctypes
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perfgate.node.worker import Worker

HERE = Path(__file__).resolve().parent
SECONDS = 2.0  # It measures for so long, and for at least three blocks.
_SET_CHILD_SUBREAPER = 36


def time_command(argv: list[str], scratch: Path) -> int:
    """Prints a command's time and the memory of all its processes, and returns its status."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Its orphans count too.
    stopwatch, report = HERE / "worker/perfgate/measure/programs/stopwatch.py", scratch / "report"
    if failed := subprocess.call([sys.executable, "-IS", stopwatch, "--memory", report, *argv]):
        return failed
    seconds, memory, _, status = map(float, report.read_text().split())
    print(f"{seconds:.3f} s, {memory / 2**20:.0f} MiB at the peak in all of its processes")
    return int(status if status >= 0 else 128 - status)


def start(side: dict[str, Any]) -> tuple["Worker", list[dict[str, Any]]]:
    """Starts the side's backend, and returns the worker with the devices that it lists."""
    from perfgate.node.worker import Worker

    backend = side["backend"]
    if ":" not in backend:  # One of the stack's own packages brings it.
        backend = entry_points(group="perfgate.backends")[backend].value
    worker = Worker()
    worker.hello(backend, side["options"], side["probes"], {})
    return worker, worker.devices([])["devices"]


def start_ranks(
    side: dict[str, Any], devices: list[dict[str, Any]], places: list[int], ranks: int
) -> Any:
    """Starts so many ranks on the devices in these places, and returns them as one worker."""
    from perfgate.model.target import Rank
    from perfgate.node.ranks import RankSet

    if devices[places[0]]["type"] == "cpu":
        places = places * ranks
    if len(places) < ranks:
        sys.exit(f"it takes {ranks} cards, and there are {len(places)}")
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # The ranks need the pinned packages too.
    worker = RankSet([Rank(devices[n]["pci"] or "cpu", n, []) for n in places[:ranks]])
    worker.hello(backend=side["backend"], options=side["options"], probes=[], roles={})
    worker.devices([])
    return worker


def choose(devices: list[dict[str, Any]], wanted: dict[str, Any]) -> list[int]:
    """Returns the indices of the devices with the gate's name, or else of those of its type."""
    for key in ("name", "type"):
        if found := [index for index, device in enumerate(devices) if device[key] == wanted[key]]:
            return found
    sys.exit(f"no {wanted['type']} is among {[device['name'] for device in devices]}")


def benchmark_of(side: dict[str, Any]) -> dict[str, Any]:
    """Returns the benchmark with the source from its file, which you may edit."""
    from perfgate.model.shaders import as_source

    benchmark: dict[str, Any] = side["benchmark"]
    if file := side["source"]:
        content = (HERE / file).read_bytes()
        benchmark["source"] = as_source(content) if file.endswith(".spv") else content.decode()
    if benchmark["own"]:
        benchmark["own"]["folder"] = str(Path.cwd())
    return benchmark


def sample(worker: "Worker", series: list[str]) -> dict[str, list[float]]:
    """Returns the samples of each series, in base units."""
    samples: dict[str, list[float]] = defaultdict(list)
    blocks, end = 0, time.monotonic() + SECONDS
    while blocks < 3 or time.monotonic() < end:
        for name, values in worker.block(2 ** min(blocks, 4), int(not blocks), series).items():
            samples[name] += [value / 1e9 for value in values]
        blocks += 1
    return {name: samples[name] for name in series if samples[name]}


def compare(good: Any, bad: Any, own: dict[str, Any]) -> None:
    """Prints how the bad side's saved times and outputs differ from the good side's."""
    from perfgate.model.closeness import mismatch, tolerances

    if "times" in good and "times" in bad:
        median, p99 = bad["times"] / good["times"]
        print(f"bad takes {median:.2f} times as long as good, and {p99:.2f} times at the p99")
    for name in sorted((good.keys() & bad.keys()) - {"times"}):
        expected, actual = good[name].ravel(), bad[name].ravel()
        width = expected.itemsize if expected.dtype.kind == "f" else 0
        allowed = tolerances(expected, width, own.get("rtol"), own.get("atol"))
        if actual.size != expected.size:
            print(f"bad: {name} has {actual.size} values, and good's {expected.size}")
        elif problem := mismatch(actual, expected, *allowed):
            print(f"bad: {name} is not as good's: {problem}")


def print_pairs(role: str, worker: "Worker", cards: dict[str, int], size: int) -> None:
    """Verifies a copy between each two cards, and prints its time."""
    from perfgate.model.units import format_value
    from perfgate.node.benchmarks.workload import WrongResult

    for source in cards:
        try:
            for card, seconds in worker.copies_from(cards, source, size).items():
                took = format_value(seconds, "s") if seconds is not None else "no direct access"
                print(f"{role}: {size:,} bytes from {source} to {card}: {took}", flush=True)
        except WrongResult as error:
            print(f"{role}: wrong result from {source}: {error}", flush=True)


def measure(role: str, side: dict[str, Any], scratch: Path) -> None:
    """Checks and measures the benchmark, and writes ROLE.npz and the kernel's binary, ROLE.bin."""
    import numpy as np

    from perfgate.model.binaries import unpack
    from perfgate.model.units import format_value
    from perfgate.model.workloads import OF_NODE, WorkTrait, row_of
    from perfgate.node.benchmarks.own import outputs_file
    from perfgate.node.benchmarks.workload import WrongResult

    worker, devices = start(side)
    if not side["benchmark"]:
        print(f"{role}:", json.dumps(devices, indent=1))
        return
    benchmark, (index, *peers) = benchmark_of(side), choose(devices, side["device"])
    device = devices[index]
    if peers and row_of(benchmark["workload"]).traits & WorkTrait.ALL_PAIRS:
        cards = {devices[n]["pci"] or str(n): n for n in (index, *peers)}
        print_pairs(role, worker, cards, benchmark["params"]["size"])
        return
    if row_of(benchmark["workload"]).traits & OF_NODE:
        worker = start_ranks(side, devices, [index, *peers], benchmark["params"]["ranks"])
    worker.open(index, peers[0] if peers else None, str(scratch), device["exclusive"], None)
    print(f"{role}: {device['name']}, {device['api']} driver {device['driver']}", flush=True)
    try:
        worker.prepare(dict(benchmark), check=True, pin=True)
    except WrongResult as error:
        print(f"{role}: wrong result: {error}", flush=True)
        worker.prepare(dict(benchmark), check=False, pin=True)
    described = worker.describe()
    for capability, refusal in described["capabilities"].items():
        print(f"{role}: {capability}: {refusal or 'it works'}")
    if described["binary"]:
        Path(f"{role}.bin").write_bytes(unpack(described["binary"]))
    if bits := described["bits"]:
        said = "{others} of {results} results differ from the rest, of checksum {checksum:08x}"
        print(f"{role}: {said.format(**bits)}")
    kept: dict[str, Any] = {}
    if (file := outputs_file(scratch, benchmark["name"])).exists():
        outputs = np.load(file)
        kept = {f"output {name}": outputs[f"arr_{n}"] for n, name in enumerate(outputs["names"])}
    for name, values in sample(worker, list(side["units"])).items():
        levels = np.percentile(values, [50, 99])
        median, p99 = (format_value(level, side["units"][name]) for level in levels)
        print(f"{role}: {name}: median {median}, p99 {p99}")
        if name == "latency":
            kept["times"] = levels
    np.savez(f"{role}.npz", **kept)
    if role == "bad" and Path("good.npz").exists():
        compare(np.load("good.npz"), np.load("bad.npz"), benchmark["own"] or {})


def main() -> None:
    role, *command = sys.argv[1:] or ["bad"]
    sides = json.loads((HERE / "case.json").read_bytes())["sides"]
    if role not in sides and not (role == "--time" and command):
        sys.exit(__doc__)
    with zipfile.ZipFile(HERE / "worker.zip") as archive:
        archive.extractall(HERE / "worker")
    with tempfile.TemporaryDirectory() as scratch:
        if role == "--time":
            sys.exit(time_command(command, Path(scratch)))
        # As in the gate, the packages that a stack pins come before all others.
        pinned = HERE.glob(f"{role}/lib/python*/site-packages") if sides[role]["pip"] else ()
        sys.path[:0] = map(str, [HERE / "worker", *pinned])
        gc.disable()  # A collection would show as a stall.
        try:
            measure(role, sides[role], Path(scratch))
        except Exception as error:
            from perfgate.node.benchmarks.workload import WrongResult

            if isinstance(error, WrongResult):  # Some benchmarks check each of their calls.
                sys.exit(f"{role}: wrong result: {error}")
            print(getattr(error, "log", ""), file=sys.stderr)  # It is the compiler's, if any.
            raise


if __name__ == "__main__":
    main()
