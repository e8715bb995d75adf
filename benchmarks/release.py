"""Clean gates and `canary judge`, beside another release. It wants the machine to itself.

uv run python benchmarks/release.py [--turns 5] PATH/TO/ITS/perfgate [gates] [judge]
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from common import COMMAND, perfgate, table
from fleet import write_fleet
from live import row, write_matrix

GATE = ("gate", "--baseline", "plain", "--candidate", "plain", "--json")


def gates(folder, earlier, turns):
    write_matrix(folder)
    for command in (earlier, COMMAND):
        perfgate(folder, "stacks", "install", "plain", command=command)
    results = defaultdict(list)

    def gate(title, *args, command=COMMAND):
        output, seconds = perfgate(folder, *GATE, *args, command=command)
        results[title].append((json.loads(output), seconds))
        print(title, results[title][-1][0]["outcome"], f"{seconds:.0f} s", file=sys.stderr)
        return {metric["benchmark"] for metric in results[title][-1][0]["metrics"]}

    for _ in range(turns):
        names = gate("that release", command=earlier)
        gate("this one, on that release's benchmarks", *(f"-k{name}" for name in sorted(names)))
        gate("this one, on its default suite")
    rows = [row(title, own) for title, own in results.items()]
    table(["gates", "outcomes", "metrics decided", "wall time: median, longest"], rows)


def judge(folder, earlier, turns):
    write_fleet(folder)
    times = defaultdict(list)
    for _ in range(turns):
        for title, command in (("that release", earlier), ("this one", COMMAND)):
            _, seconds = perfgate(folder, "canary", "judge", "before", "after", command=command)
            times[title].append(seconds)
    table(
        ["`canary judge`", "time"], [(name, f"{median(own):.1f} s") for name, own in times.items()]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("parts", nargs="*", default=["gates", "judge"])
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    for part in (gates, judge):
        if part.__name__ in args.parts:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name), args.earlier.absolute(), args.turns)


if __name__ == "__main__":
    main()
