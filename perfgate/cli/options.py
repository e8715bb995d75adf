"""Declares the shared flags, except those that selection.py declares."""

from pathlib import Path
from typing import Annotated

from typer import Option

from perfgate.model.errors import InputError

DEFAULT_MATRIX = Path("matrix.yaml")
BISECT_OUT = Path("reports/bisect")
CANARY_OUT = Path("reports/canary")
GRID_OUT = Path("reports/grid")
HISTORY_OUT = Path("reports/history")
OUTLIERS_OUT = Path("reports/outliers")
WATCH_OUT = Path("reports/watch")

Matrix = Annotated[Path, Option("-m", "--matrix", metavar="FILE", help="The matrix.")]
Globs = Annotated[
    list[str] | None,
    Option("-k", metavar="GLOB", help="Only these benchmarks; with '!GLOB', all but. Repeatable."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Verbose = Annotated[bool, Option("-v", "--verbose", help="Print all; else one screen.")]
StackName = Annotated[
    str | None, Option("--stack", metavar="STACK", help="The stack; else each SKU's candidate.")
]
Rounds = Annotated[
    int | None,
    Option(
        "--rounds",
        min=2,
        metavar="N",
        help="Fresh processes in a run. `run` takes 20, and `accept` what it needs.",
    ),
]
Candidate = Annotated[str | None, Option(metavar="STACK", help="In place of each SKU's.")]
OptionalMatrix = Annotated[
    Path | None,
    Option("-m", "--matrix", metavar="FILE", help="For its policy; else matrix.yaml, if there."),
]


def parse_duration(flag: str, written: str) -> float:
    """Returns the seconds that a flag's value, such as 30s, stands for."""
    from perfgate.model.units import parse_seconds

    try:
        return parse_seconds(written)
    except ValueError as error:
        raise InputError(f"{flag}: {error}", f"Write it as in {flag} 30s.") from None
