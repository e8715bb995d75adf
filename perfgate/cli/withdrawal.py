"""Deletes the last verdict from --out, before a command does anything else.

After a kill or an error, nothing in the folder may still say that a driver is safe to ship. That
includes an error in the command line, so the few flags that matter are read here, leniently,
before typer can refuse the others.
"""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from perfgate.cli.flags import values_by_flag
from perfgate.cli.options import CANARY_OUT, HISTORY_OUT, OUTLIERS_OUT, WATCH_OUT
from perfgate.model.errors import InputError
from perfgate.store import reports

# The default folder of each command, and the files that hold its verdict. A bisect is not here:
# its answer clears nothing for shipping, and a mistyped flag must not cost hours of measuring.
_VERDICTS: dict[str, tuple[Path | None, tuple[str, ...]]] = {
    "gate": (reports.LATEST, reports.VERDICT_FILES),
    "compare": (None, reports.VERDICT_FILES),
    "history": (HISTORY_OUT, reports.HISTORY_FILES),
    "outliers": (OUTLIERS_OUT, reports.OUTLIER_FILES),
    "canary": (CANARY_OUT, reports.CANARY_FILES),
    "canary watch": (WATCH_OUT, reports.VERDICT_FILES),
}
_CANARY_REPORTERS = {"judge", "watch", "--apply"}
_ORDERS = {"pause", "resume", "stop"}
_NO_VERDICT = {"-h", "--help", "--version"}
_UNFINISHED = "perfgate_unfinished_since_timestamp_seconds"


def withdraw_verdict(words: Sequence[str], failed: bool = False) -> None:
    """Deletes the verdict that this command line is going to replace, if perfgate wrote it.

    A canary's plan and its `status` change nothing, so they leave the verdict unless they `failed`.
    """
    command = words[0] if words else ""
    if command.startswith("-"):  # A flag that stands before the command is a usage error too.
        command = next((word for word in words if word in _VERDICTS), "")
    if command not in _VERDICTS or _NO_VERDICT.intersection(words):
        return
    values = values_by_flag(words)
    if command == "canary":
        subcommand = next(iter(words[words.index("canary") + 1 :]), None)
        if subcommand in _ORDERS or (not failed and _CANARY_REPORTERS.isdisjoint(words)):
            return
        if subcommand == "watch" or values["--prometheus"]:  # A folder or SKU may be named so too.
            command = "canary watch"
    default, names = _VERDICTS[command]
    if out := Path(values["--out"][-1]) if values["--out"] else default:
        _withdraw_files(out, names)
    if command == "canary watch" and values["--prometheus"]:
        _withdraw_passes(Path(values["--prometheus"][-1]))


def _withdraw_files(out: Path, names: tuple[str, ...]) -> None:
    """Deletes the files. A page that reloads itself gets a stand-in, or its tab would be lost."""
    from perfgate.store.owned import OwnedFolder
    from perfgate.store.recognition import is_reloading

    folder = OwnedFolder(out)
    if is_reloading(out / reports.REPORT):
        from perfgate.report.html import render_template

        with suppress(InputError):  # Even on a full disk, the verdict must go.
            folder.write({reports.REPORT: render_template("pending.html").encode()}, names)
            return
    folder.remove(*names)


def _withdraw_passes(path: Path) -> None:
    """Takes the passes out of a watch's metrics, and says since when no watch has finished.

    The failures and the finish time stay. Without them a firing alert would resolve during each
    watch, and a node whose watch always dies would drop out of the fleet's alerts unseen.
    """
    from perfgate.store.files import read_bytes, write_atomically
    from perfgate.store.recognition import is_metrics

    if path.is_symlink() or not is_metrics(path):
        return
    text = read_bytes(path).decode(errors="replace")
    text = re.sub(r'(?m)^(perfgate_outcome\{.*outcome="pass".*\}) 1\.0$', r"\1 0.0", text)
    if _UNFINISHED not in text:
        text += f"# HELP {_UNFINISHED} When the first watch that has not finished began.\n"
        text += f"# TYPE {_UNFINISHED} gauge\n{_UNFINISHED} {time.time():.0f}\n"
    write_atomically({path: text.encode()}, mode=0o644)
