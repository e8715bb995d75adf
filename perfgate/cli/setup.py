"""Defines the commands `init` and `schema`."""

import shlex
from collections import Counter
from typing import Annotated

from typer import Option

from perfgate.cli.options import DEFAULT_MATRIX, Matrix
from perfgate.cli.streams import write_product


def init(
    matrix: Matrix = DEFAULT_MATRIX,
    force: Annotated[bool, Option("--force", help="Replace a matrix that is there.")] = False,
) -> None:
    """Find this node's devices and write a matrix."""
    from perfgate.cli import common
    from perfgate.gate.init import init

    with common.progress() as progress:
        devices = init(matrix, force, progress)
    kinds = Counter(f"{d.name} ({d.type}) through {d.api}, driver {d.driver}" for d in devices)
    for kind, number in kinds.items():
        common.say(f"Found {number} x {kind}." if number > 1 else f"Found {kind}.")
    flag = "" if matrix == DEFAULT_MATRIX else f" -m {shlex.quote(str(matrix))}"
    if devices:
        common.say(
            f"Wrote {matrix}. Next, store a baseline with `perfgate baseline accept{flag}`; "
            f"then `perfgate gate{flag}` compares this node with it."
        )
    else:
        common.say(
            f"Found no device, so {matrix} gates a CPU driver that perfgate installs "
            f"(up to 2 GB, under its vendor's licence). Next: `perfgate gate{flag}`."
        )


def schema() -> None:
    """Print the matrix's JSON Schema, for editors."""
    from perfgate.matrix.schema import json_schema

    write_product(json_schema())
