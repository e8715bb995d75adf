"""Drives the canary with random sequences of commands and mishaps, and checks its promises.

    uv run python benchmarks/sequences.py [--sequences 1000] [--first 0]

tests/support/sequences.py has the steps and the checks. A sequence is repeated by its seed.
"""

import argparse
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from common import table

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.sequences import play


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    args = parser.parse_args()
    seen, broken = Counter(), []
    for seed in range(args.first, args.first + args.sequences):
        with tempfile.TemporaryDirectory() as folder:
            try:
                seen += play(seed, Path(folder))
            except Exception:
                broken.append(seed)
                traceback.print_exc()
    rows = [("sequences", args.sequences), *seen.most_common(), ("promises broken", len(broken))]
    table(["what", "how many"], [(name, f"{times:,}") for name, times in rows])
    if broken:
        raise SystemExit(f"these seeds broke a promise: {broken}")


if __name__ == "__main__":
    main()
