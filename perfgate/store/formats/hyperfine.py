"""hyperfine's --export-json. Each of its times is a process."""

from pathlib import Path
from typing import Any

from perfgate.model.run import Run
from perfgate.store.formats.gathering import Gathering

TOOL = "hyperfine"


def fits(document: dict[str, Any], rows: list[dict[str, Any]]) -> bool:
    return isinstance(document.get("results"), list) and all("command" in row for row in rows)


def read(document: Any, path: Path) -> Run:
    found = Gathering(TOOL, path)
    commands = [row["command"] for row in document["results"]]
    for row in document["results"]:
        name = row["command"]
        if commands.count(name) > 1:  # a parameter that only --setup or --prepare uses
            name += "".join(f"/{key}={value}" for key, value in row.get("parameters", {}).items())
        if failures := [code for code in row.get("exit_codes") or () if code not in (0, "0")]:
            how = "a signal" if failures[0] is None else f"status {failures[0]}"
            found.failed(name, f"{len(failures)} of its runs ended with {how}")
        elif row.get("times"):
            for time in row["times"]:
                found.process(name, [time])
        else:
            found.process(name, [row["median"]], is_summary=True)
    return found.run({})
