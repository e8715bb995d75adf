"""From a gate's or a bisect's report to what a vendor asks for."""

import getpass
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from perfgate.judge.symptoms import symptoms_of
from perfgate.model.benchmark import matches
from perfgate.model.bisect import Bisection
from perfgate.model.errors import InputError, Place
from perfgate.model.pairing import Pairing
from perfgate.model.run import Measurement, Run
from perfgate.model.verdict import Verdict
from perfgate.node.probes.host import host_name
from perfgate.node.stacks.secrets import scrubber
from perfgate.report.privacy import anonymiser
from perfgate.report.reproducer import reproducer
from perfgate.report.samples import render_samples
from perfgate.report.timeline import render_timeline
from perfgate.report.vendor import vendor_report
from perfgate.store import documents
from perfgate.store.baselines import file_name
from perfgate.store.files import write_atomically
from perfgate.store.reports import BASELINE, BISECT, CANDIDATE, PAIR, VERDICT
from perfgate.store.results import load_run

T = TypeVar("T")
_FIRST = "Run `perfgate gate` or `perfgate bisect` first, or name the folder of its report."
# A host called "cpu" or a user called "max" must not change what a kernel or a script does.
_NO_NAMES = ("source", "options", "params", "workload", "type", "api", "packages", "installer")


def newest(folders: Sequence[Path]) -> Path:
    marks = [f / name for f in folders for name in (BISECT, VERDICT) if (f / name).exists()]
    if not marks:
        raise InputError("there is no report here", _FIRST, Place(str(folders[0])))
    return max(marks, key=lambda path: path.stat().st_mtime).parent


def _scrubbed(value: T, of_all: Callable[[str], str], of_code: Callable[[str], str]) -> T:
    """Every text in it, however deep."""

    def inner(part: Any) -> Any:
        return _scrubbed(part, of_all, of_code)

    result: Any = value
    if type(value) is str:
        result = of_all(cast(str, value))
    elif isinstance(value, dict):
        result = {key: inner(part) for key, part in value.items()}
    elif isinstance(value, tuple | list):
        result = type(value)(map(inner, value))
    elif is_dataclass(value) and not isinstance(value, type):
        changes = {
            field.name: _scrubbed(part, of_code, of_code)
            if field.name in _NO_NAMES
            else inner(part)
            for field in fields(value)
            for part in [getattr(value, field.name)]
        }
        result = replace(value, **changes)
    return cast(T, result)


def _private_names(runs: Sequence[Run]) -> dict[str, str]:
    sides = [one for run in runs for one in run.measurements]
    hosts = dict.fromkeys([*(one.target.node for one in sides if one.target.node), host_name()])
    names = {
        name: f"node{number}"
        for number, host in enumerate(hosts, start=1)
        for name in (host.partition(".")[0], host)
    }
    serials = {one.fingerprint.device.uuid for one in sides if one.fingerprint} - {None}
    names |= {str(uuid): f"card{number}" for number, uuid in enumerate(serials, start=1)}
    paths = " ".join(
        lib.path for one in sides if one.fingerprint for lib in one.fingerprint.libraries
    )
    users = set(re.findall(r"/home/([^/ ]+)", paths))
    with suppress(OSError, KeyError):
        users.add(getpass.getuser())
    return dict.fromkeys(users, "user") | names


def _logs(sides: dict[str, Measurement]) -> Iterator[tuple[str, str]]:
    for role, side in sides.items():
        logs = {
            r.benchmark.name: r.setup.build_log
            for r in side.results
            if r.setup and r.benchmark.source
        }
        logs |= {fault.benchmark or "device": fault.log for fault in side.faults if fault.log}
        for name, log in logs.items():
            yield f"build-logs/{role}-{file_name(name)}.log", f"{log or '(the log is empty)'}\n"


def bundle(folder: Path, out: Path, globs: Sequence[str], private: bool) -> list[str]:
    """Returns the names of its files. `out` is a folder, or a .zip."""
    found = documents.load(Bisection, folder / BISECT) if (folder / BISECT).exists() else None
    source = folder / PAIR if found else folder
    if found and not found.first_bad:
        raise InputError("that bisect found nothing to report", _FIRST, Place(str(folder)))
    verdict = documents.load(Verdict, source / VERDICT, _FIRST)
    files = {"good": source / BASELINE, "bad": source / CANDIDATE}
    runs = {role: load_run(path) for role, path in files.items() if role == "bad" or path.exists()}
    if not private:
        secrets, homes = scrubber(os.environ, ()), [str(Path.home())]
        of_all, of_code = (
            anonymiser(homes, _private_names(list(runs.values()))),
            anonymiser(homes, {}),
        )
        verdict, runs, found = _scrubbed(
            (verdict, runs, found), lambda text: of_all(secrets(text)), of_code
        )
    symptoms = symptoms_of(verdict)
    symptoms = [
        s for s in symptoms if not globs or any(matches(s.benchmark or "", g) for g in globs)
    ]
    if not symptoms:
        problem = "-k names no regression" if globs else f"its outcome is {verdict.outcome}"
        raise InputError(f"{problem}, so there is nothing to report", _FIRST, Place(str(source)))
    symptom = symptoms[0]
    sides = {
        role: one
        for role, run in runs.items()
        for one in run.measurements
        if one.target == symptom.target
    }
    if "bad" not in sides:
        raise InputError("its runs are not those of its verdict", _FIRST, Place(str(source)))
    # A fault may have kept the bad side from saying how the kernel is called.
    results = [
        r for side in sides.values() for r in side.results if r.benchmark.name == symptom.benchmark
    ]
    result = next((result for result in results if result.setup), next(iter(results), None))
    scripts = reproducer(sides, result)
    pairing = Pairing(sides.get("good"), sides["bad"])
    contents = {
        "report.md": "\n\n".join(
            vendor_report(verdict, pairing, symptom, result, found, list(scripts))
        )
        + "\n",
        "samples.csv": render_samples(
            "side", [(r, replace(runs[r], measurements=(m,))) for r, m in sides.items()]
        ),
        "timeline.json": render_timeline(
            {f"{r}: {m.stack and m.stack.label}": m for r, m in sides.items()}
        ),
        **dict(_logs(sides)),
        **{f"reproducer/{name}": script for name, script in scripts.items()},
    }
    _write(out, {name: content.encode(errors="replace") for name, content in contents.items()})
    return list(contents)


def _write(out: Path, contents: dict[str, bytes]) -> None:
    if out.suffix.lower() == ".zip":
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents.items():
                archive.writestr(f"{out.stem}/{name}", content)
        write_atomically({out: packed.getvalue()})
        return
    write_atomically({out / name: content for name, content in contents.items()})
    # An earlier bundle's files would go to the vendor too.
    for file in (*out.glob("build-logs/*.log"), *out.glob("reproducer/kernel.cl")):
        if str(file.relative_to(out)) not in contents:
            file.unlink()
