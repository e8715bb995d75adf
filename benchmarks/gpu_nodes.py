"""Runs the README's commands on whole stand-in nodes, and times them.

python benchmarks/gpu_nodes.py answers [NODE ...] [-k GLOB] [--start-up] [--cards N]
python benchmarks/gpu_nodes.py release --release PERFGATE [--whole | --run-seconds S]
python benchmarks/gpu_nodes.py ratio [-k GLOB] [--start-up]

`answers` makes a baseline, and gates a clean upgrade and one with a kernel that is 10% slower.
Each upgrade is a new boot, and a container has a new host name for each command.
`release` does that on the H100 node with its published start-up, beside an earlier perfgate.
`ratio` times a duel on 8 GPUs against 1. The exit code is 1 if an answer is wrong.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import perfgate

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support import nodes
from tests.support.nodes import B70, H100, MI300X, NEO_NAMED, NEO_UNNAMED, R550, R580, Node

TODAY = (sys.executable, "-m", "perfgate")
STORED_RUNS = 5
WHOLE_ROUNDS = 3  # No benchmark is decided within these.
PASSES_AT_ONCE = {"tolerance": "300%", "p99_tolerance": "10000%", "budget": "1h"}
# These are microseconds. A call that took none would time only the Python of this shared machine.
TIMES = {"LARGE_KERNEL_US": 1200, "ALLOC_US": 600, "GRAPH_US": 700}
TIMES |= {"POINTER_US": 20, "EVENT_US": 20}
SMALLER = {"RESERVED": 2**21}
SLOWER = {"FAULT_KERNEL": "matmul", "SLOWDOWN": 10}
MIG = {"NAME": "NVIDIA H100 80GB HBM3 MIG 3g.40gb"}
# Each has its hardware, its driver before and after, and its settings.
NODES = {
    "h100": (H100, R550, R580, {}),
    "container": (H100, R550, R580, {"container": True}),
    "exclusive": (H100, R550, R580, {"EXCLUSIVE": 1}),
    "mig": (H100, R580.having(**MIG), R580.having(**MIG, PATCH=1), {"MIG": 2}),
    "no-persistence": (H100, R550, R580, nodes.NO_PERSISTENCE),
    "two-of-eight": (H100, R550, R580, {"held": [2, 3]}),
    "mi300x": (MI300X, nodes.ROCM_6, nodes.ROCM_7, {}),
    "b70": (B70, NEO_UNNAMED, NEO_NAMED, {}),
}
# It takes the file with the boot's id, the host's name and then the command.
AS_BOOTED = """\
import os, socket, subprocess, sys
subprocess.run(["mount", "--bind", sys.argv[1], "/proc/sys/kernel/random/boot_id"], check=True)
socket.sethostname(sys.argv[2])
os.execvp(sys.argv[3], sys.argv[3:])
"""


class Done(NamedTuple):
    code: int
    lines: list
    seconds: float
    cpu_seconds: float
    longest_silence: float
    starts: int  # A driver was started so many times.


class Site:
    """A stand-in node, a user's folder on it, and the perfgate that is installed there."""

    def __init__(self, folder, hardware, driver, command=TODAY, **settings):
        self.folder, self.command = folder / "project", command
        self.folder.mkdir(parents=True)
        self.node = Node(folder / "node", hardware, driver, CAPACITY=2**28, **TIMES | settings)
        self._boot_id = folder / "boot_id"
        self._env = {"XDG_DATA_HOME": str(folder / "data"), "PERFGATE_LOCKS": str(folder / "locks")}
        self.reboot()

    def reboot(self):
        self._boot_id.write_text(f"{uuid.uuid4()}\n")

    def __call__(self, *args):
        host = uuid.uuid4().hex[:12] if self.node.container else "gpu01"
        booted = ["unshare", "-u", sys.executable, "-IS", "-c", AS_BOOTED, self._boot_id, host]
        argv = list(map(str, [*self.node.launcher, *booted, *self.command, *args]))
        moments, lines, cpu = [time.monotonic()], [], sum(os.times()[2:4])
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(
            argv, cwd=self.folder, env=os.environ | self._env, **pipes
        ) as process:
            for line in process.stdout:
                moments.append(time.monotonic())
                lines.append(f"{moments[-1] - moments[0]:5.0f} s  {line}")
        moments.append(time.monotonic())
        return Done(
            process.returncode,
            lines,
            moments[-1] - moments[0],
            sum(os.times()[2:4]) - cpu,
            max(later - earlier for earlier, later in pairwise(moments)),
            len(self.node.starts()),
        )


def warm_up(folder, hardware, driver, only, command=TODAY):
    """Has the stand-in compile its kernels for the host, which no real node would have to."""
    site = Site(folder / "warm", hardware, driver, command, cards=1)
    site("init")
    site("run", "--budget", "0.01s", "-o", "warm.json", *only)


def step(site, what, wanted, args, *words):
    """Runs a command and shows how it went. Returns its seconds, and whether it is right."""
    done = site(*words)
    is_right = done.code == wanted
    print(
        f"{what}: exit {done.code}, {'right' if is_right else 'WRONG'}, {done.seconds:.0f} s, "
        f"{done.cpu_seconds:.0f} s of CPU, {done.starts} starts of the driver, "
        f"silent for at most {done.longest_silence:.0f} s"
    )
    print("".join(done.lines[-80:]) if args.verbose or not is_right else "", end="", flush=True)
    return done.seconds, is_right


def answers(name, folder, args, command=TODAY):
    """Returns the seconds of `accept` and the clean gate, and whether all answers are right."""
    hardware, before, after, settings = NODES[name]
    warm_up(folder, hardware, before, args.only, command)
    site = Site(folder, hardware, before, command, cards=args.cards, **args.start_up | settings)
    steps = [step(site, f"{name}: init", 0, args, "init")]
    steps += [step(site, f"{name}: accept", 0, args, "baseline", "accept", *args.only)]
    site.node.set(**SMALLER)
    for what, driver, code in (("clean upgrade", after, 0), ("10%", after.having(**SLOWER), 1)):
        site.node.install(driver)
        site.reboot()
        steps += [step(site, f"{name}: {what}", code, args, "gate", *args.only)]
    seconds, are_right = zip(*steps, strict=True)
    return seconds[1] + seconds[2], all(are_right)


def beside_release(folder, args):
    """Returns whether today's answers are right, in at most a quarter of the release's time.

    The release takes an hour, so unless --whole is given one run of each SKU is multiplied out.
    That leaves out its kept copy and any second run of its gate, so it flatters the release.
    """
    today, is_right = answers("h100", folder / "today", args)
    command, how = (args.release,), "at least"
    if args.whole:
        (release, _), how = answers("h100", folder / "release", args, command), "took"
    else:
        if not (one_run := args.run_seconds):
            warm_up(folder, H100, R550, args.only, command)
            site = Site(folder, H100, R550, command, cards=args.cards, **args.start_up)
            site("init")
            words = "run", "-o", "run.json.gz", *args.only
            one_run, has_run = step(site, "the release: one run of each SKU", 0, args, *words)
            is_right &= has_run
        release = (STORED_RUNS + 1) * one_run
    print(
        f"accept and gate: {today:.0f} s; the release {how} {release:.0f} s: {today / release:.2f}"
    )
    return is_right and today <= release / 4


def round_seconds(path):
    """The time from each round's first timed block to its last, which leaves start-up out."""
    card = perfgate.load(path).measurements[0]
    starts, ends = defaultdict(list), defaultdict(list)
    for result in card.results:
        start, duration = result.telemetry["start"], result.telemetry["duration"]
        for number, began, took in zip(start.rounds, start.values, duration.values, strict=True):
            starts[number].append(began)
            ends[number].append(began + took)
    return [max(ends[number]) - min(starts[number]) for number in sorted(starts)]


def ratio(folder, args):
    """The same duel of a driver with itself, on one card and on eight."""
    rounds, gates = {}, {}
    warm_up(folder, MI300X, nodes.ROCM_6, args.only)
    for cards in (1, 8):
        project = Site(folder / str(cards), MI300X, nodes.ROCM_6, cards=cards, **args.start_up)
        project("init")
        matrix = project.folder / "matrix.yaml"
        text = matrix.read_text().partition("policy:")[0]
        matrix.write_text(f"{text}policy: {json.dumps(PASSES_AT_ONCE)}")
        done = project("gate", "--baseline", "installed", *args.only)
        assert done.code in (0, 3), "".join(done.lines)
        gates[cards] = done.seconds
        spans = round_seconds(project.folder / "reports/latest/candidate.json.gz")
        rounds[cards] = statistics.median(spans[:WHOLE_ROUNDS])
        print(
            f"{cards} GPUs: exit {done.code}, {len(spans)} rounds of {rounds[cards]:.2f} s, "
            f"{gates[cards]:.0f} s in all"
        )
    print(f"start-up aside {rounds[8] / rounds[1]:.2f}, whole gate {gates[8] / gates[1]:.2f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("answers", "release", "ratio"))
    parser.add_argument("nodes", nargs="*", default=list(NODES))
    parser.add_argument("-k", action="append", default=[])
    parser.add_argument("--cards", type=int, help="fewer than the node has")
    parser.add_argument("--start-up", action="store_true", help="drivers start as published")
    parser.add_argument("--release", help="the `perfgate` command of an earlier release")
    parser.add_argument("--whole", action="store_true", help="the release runs every command too")
    parser.add_argument("--run-seconds", type=float, help="of the release's run, if timed before")
    parser.add_argument("--keep", type=Path, help="a new folder for the nodes and their reports")
    parser.add_argument("-v", "--verbose", action="store_true", help="show what commands print")
    args = parser.parse_args()
    if args.what == "release" and not (args.release or (args.run_seconds and not args.whole)):
        parser.error("name the release's command with --release")
    args.only = [word for glob in args.k for word in ("-k", glob)]
    args.start_up = nodes.PUBLISHED_START if args.start_up or args.what == "release" else {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.keep or Path(temporary)).absolute()
        if args.what == "ratio":
            ratio(folder, args)
        elif args.what == "release":
            sys.exit(not beside_release(folder, args))
        else:
            are_right = [answers(name, folder / name, args)[1] for name in args.nodes]
            sys.exit(not all(are_right))


if __name__ == "__main__":
    main()
