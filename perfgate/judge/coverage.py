"""Says what differs from a stored baseline, and how much of that a duel with its kept driver sees.

A duel compares the two drivers' user space on today's node, so a change that hits both sides
cancels out. Wherever there is such a change, the stored numbers must pass as well.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfgate.model.baseline import Baseline
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Finding, Outcome
from perfgate.model.fingerprint import COMMAND_LINE, HOST, Fingerprint, setup_changes
from perfgate.model.pair import Pair, Reference
from perfgate.model.run import Measurement
from perfgate.model.units import some


def _other_libraries(before: Fingerprint, after: Fingerprint) -> list[str]:
    """Returns the names of the loaded libraries that are new or changed.

    A driver loads parts of itself on demand, so a library that is absent now is no change.
    """
    known = {(library.name, library.sha256) for library in (*before.libraries, *before.of_programs)}
    # Under a device, the worker has told. On the host, only the programs have loaded anything.
    loaded = after.of_programs if after.device.api == HOST else after.libraries
    relevant = [
        library for library in loaded if library.role != "loader" and not library.is_of_python
    ]
    return sorted(
        {library.name for library in relevant if (library.name, library.sha256) not in known}
    )


def _system_changes(before: Fingerprint, after: Fingerprint) -> Iterator[str]:
    pairs: list[tuple[str, str | None, str | None]] = [
        (f"module {name}", before.modules.get(name), after.modules.get(name))
        for name in before.modules | after.modules
    ]
    pairs += [("firmware", before.firmware, after.firmware)]
    pairs += [("the OS kernel", before.os_kernel, after.os_kernel)]
    for what, old, new in pairs:
        if old != new:
            yield f"{what} went from {old or 'none'} to {new or 'none'}"
    if change := setup_change(before, after):
        yield change


def setup_change(before: Fingerprint, after: Fingerprint) -> str:
    """Says what has changed that no version shows, if anything has."""
    said = []
    for name in setup_changes(before.setup, after.setup):
        old, new = before.setup[name], after.setup[name]
        if name == COMMAND_LINE:
            old, new = _words_only_in(old, new), _words_only_in(new, old)
        said.append(f"the {name} went from {old or 'none'} to {new or 'none'}")
    return some(said) if said else ""


def _words_only_in(line: str, other: str) -> str:
    return " ".join(word for word in line.split() if word not in other.split())


def _has_other_settings(before: Reference, after: Reference) -> bool:
    old, new = before.stack, after.stack
    return bool(old and new and (old.allocator != new.allocator or not new.has_settings_of(old)))


def changes_to_both_sides(stored: Baseline, kept: Measurement) -> list[str]:
    """Returns all in which the duel's baseline, the kept driver, differs from what was stored."""
    before, after = stored.fingerprint, kept.fingerprint
    if not before or not after:
        return ["nothing shows what was loaded"]
    changes = list(_system_changes(before, after))
    if libraries := _other_libraries(before, after):
        changes.append(f"{some(libraries)} changed outside the kept driver")
    if _has_other_settings(stored, kept):
        changes.append("the stack's settings changed")
    return changes


def is_beyond_duel(benchmark: Benchmark) -> bool:
    """Returns whether a duel with the kept driver cannot speak for the benchmark.

    The user's own code may have changed, or may load a driver that the copy does not hold.
    """
    return benchmark.is_program or bool(benchmark.own and not benchmark.source)


def driver_changes(pairs: Sequence[Pair], is_expected: bool) -> list[Finding]:
    """Names each device's two drivers, or says that it has one.

    A node fails if a change is expected and it has none.
    """
    found = (
        (_driver_change(pair.references[0], pair.candidate, is_expected), pair.stack)
        for pair in pairs
        if pair.references and pair.candidate
    )
    findings = [replace(finding, stack=stack) for finding, stack in found if finding]
    changes = [finding for finding in findings if not finding.outcome]
    return [
        replace(finding, outcome=None) if _is_expected_elsewhere(finding, changes) else finding
        for finding in findings
    ]


def _is_expected_elsewhere(unchanged: Finding, changes: Sequence[Finding]) -> bool:
    """Returns whether its node has changed. Each of a SKU's candidates must differ by itself."""
    return bool(unchanged.outcome) and any(
        change.node == unchanged.node
        and (change.sku != unchanged.sku or change.stack == unchanged.stack)
        for change in changes
    )


def _driver_change(
    baseline: Reference, candidate: Measurement, is_expected: bool
) -> Finding | None:
    before, after = baseline.fingerprint, candidate.fingerprint
    if not before or not after:
        return None
    old, new = before.driver_label, after.driver_label
    changes = list(_system_changes(before, after))
    if _has_other_settings(baseline, candidate):
        changes.append("the stack's settings changed")
    unchanged = f"the driver is unchanged ({new})" if new else "what the programs load is unchanged"
    if old != new:
        finding = Finding(Code.DRIVER_CHANGED, f"the driver went from {old} to {new}")
    elif libraries := _other_libraries(before, after):
        still = f"the driver is still called {new}, but " if new else ""
        finding = Finding(Code.DRIVER_CHANGED, f"{still}{some(libraries)} changed")
    elif changes:
        message = f"{unchanged}, but {' and '.join(changes)}"
        finding = Finding(Code.DRIVER_UNCHANGED, message)
    else:
        outcome = Outcome.BROKEN if is_expected else None
        finding = Finding(Code.DRIVER_UNCHANGED, unchanged, outcome)
    return replace(finding, **vars(candidate.target))
