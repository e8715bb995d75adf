"""`perfgate selftest` tries every backend on this node, and goes on whatever fails."""

import os
import platform
import re
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from perfgate.bundle.anonymous import anonymous
from perfgate.matrix.starter import starter_skus
from perfgate.measure.deadline import Overdue, within
from perfgate.measure.discovery import Attempt, discover, has_failed, try_stacks, unreached_cards
from perfgate.measure.proof import record_proof
from perfgate.model.errors import InputError
from perfgate.model.plan import Stack
from perfgate.node.probes.cards import cards, pci_id
from perfgate.node.probes.host import loaded_modules
from perfgate.node.probes.memory import room
from perfgate.progress import Brief, Progress
from perfgate.selftest.record import Check, Record
from perfgate.selftest.subject import Subject
from perfgate.store import documents
from perfgate.store.files import write_atomically
from perfgate.store.owned import check_output_file
from perfgate.store.recognition import is_selftest
from perfgate.version import __version__

SECONDS = 450.0  # This leaves half a minute of the eight for ending a driver that hangs.
_SUBJECT_SECONDS = 120.0  # One API on one model of device takes about this long.
_MOST_LOGS = 20
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b")


def run_selftest(out: Path, progress: Progress, stack: Stack | None = None) -> Record:
    """Tries this stack, or else every way in which the node's own drivers reach a device."""
    check_output_file(out, is_selftest)
    start = time.monotonic()
    attempts = try_stacks([stack], progress) if stack else discover(progress, also=["sycl"])
    checks = list(_of_backends(attempts))
    found = starter_skus([(attempt.stack, attempt.devices) for attempt in attempts])
    subjects = [Subject(starter, Brief(progress)) for starter in found]
    progress.expect(min(_SUBJECT_SECONDS * len(subjects), SECONDS))
    for number, subject in enumerate(subjects):
        share = (start + SECONDS - time.monotonic()) / (len(subjects) - number)
        of_subject = _of_subject(subject, time.monotonic() + share, progress)
        checks += of_subject
        try:
            for device in found[number].devices:
                record_proof(device, all(check.outcome != "fail" for check in of_subject))
        except InputError as error:
            checks.append(Check(f"{subject.name}: proof", "warn", error.problem))
    record = _record(checks, subjects, time.monotonic() - start)
    write_atomically({out: documents.encode("selftest", record, indent=1)})
    return record


def _of_backends(attempts: Sequence[Attempt]) -> Iterator[Check]:
    for attempt in attempts:
        name = f"{attempt.stack.backend} loads" + (
            f" {attempt.stack.icd}" if attempt.stack.icd else ""
        )
        if attempt.devices:
            kinds = Counter(f"{device.name}, driver {device.driver}" for device in attempt.devices)
            yield Check(name, "pass", "; ".join(f"{n} x {kind}" for kind, n in kinds.items()))
        else:
            log = attempt.fault.log if attempt.fault and has_failed(attempt) else ""
            yield Check(name, "fail" if has_failed(attempt) else "skipped", attempt.problem, log)
    for vendor in dict.fromkeys(unreached_cards(attempts).values()):
        yield Check(
            f"{vendor}'s GPUs are listed", "fail", "they are on the bus, and no API has them"
        )
    if not any(attempt.devices for attempt in attempts):
        yield Check("a device is listed", "fail", "there is no driver; see `perfgate doctor`")


def _of_subject(subject: Subject, deadline: float, progress: Progress) -> list[Check]:
    # Each step may take this share of the time that is left, so one that hangs spares the others.
    steps: list[tuple[str, Callable[[float], list[Check]], float]] = [
        ("sensors", subject.sensors, 0.2),
        ("results", subject.results, 0.6),
        ("planted wrong result", subject.planted_wrong_result, 0.4),
        ("planted slowdown", subject.planted_slowdown, 0.5),
        ("clean duel", subject.clean_duel, 0.7),
        ("share of peak", subject.share_of_peak, 0.6),
        ("results on a full device", partial(subject.results, filling=True), 1),
    ]
    checks = []
    for name, step, share in steps:
        progress.note(f"{subject.name}: {name}")
        checks += _attempt(name, step, max(share * (deadline - time.monotonic()), 1))
    return [replace(check, name=f"{subject.name}: {check.name}") for check in checks]


def _attempt(name: str, step: Callable[[float], list[Check]], seconds: float) -> list[Check]:
    try:
        with within(seconds):
            return step(seconds)
    except Overdue:
        return [Check(name, "fail", f"it was not done after {seconds:.0f} s")]
    except InputError as error:
        return [Check(name, "fail", error.problem)]
    except Exception as error:
        return [Check(name, "fail", f"a bug in perfgate: {error!r}", traceback.format_exc(-4))]


def _host() -> dict[str, Any]:
    return {
        "architecture": platform.machine(),
        "os_kernel": os.uname().release,
        "python": platform.python_version(),
        "cores": len(os.sched_getaffinity(0)),
        "memory": room().total,
        "cards": {pci: pci_id(pci) for pci in cards()},
        "modules": loaded_modules(),
    }


def _record(checks: Sequence[Check], subjects: Sequence[Subject], seconds: float) -> Record:
    """Returns the record of a selftest.

    It holds no name of a host or a user, and no serial number.
    """
    with_log = [check for check in checks if check.log][:_MOST_LOGS]
    kept = tuple(
        replace(
            check,
            detail=_UUID.sub("UUID", check.detail),
            log=_UUID.sub("UUID", check.log) if check in with_log else "",
        )
        for check in checks
    )
    record = Record(
        outcome="fail" if any(check.outcome == "fail" for check in checks) else "pass",
        perfgate=__version__,
        seconds=round(seconds),
        host=_host(),
        checks=kept,
        loaded={s.name: m.fingerprint for s in subjects for m in s.measured[:1] if m.fingerprint},
        sensors={subject.name: subject.readings for subject in subjects},
    )
    hidden = anonymous(
        record, [measurement for subject in subjects for measurement in subject.measured]
    )
    # A host may be called `cuda` or `pass`, and these words are perfgate's own.
    own_words = zip(hidden.checks, checks, strict=True)
    named = tuple(
        replace(check, name=original.name, outcome=original.outcome)
        for check, original in own_words
    )
    return replace(hidden, outcome=record.outcome, checks=named)
