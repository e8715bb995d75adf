"""Notes what else differed between two sides, and may have moved the numbers."""

from collections.abc import Iterator

import numpy as np

from perfgate.model.findings import Code, Finding, Outcome, Trait
from perfgate.model.pair import Reference, is_same_card
from perfgate.model.profile import Throttle
from perfgate.model.run import Ints, Measurement
from perfgate.model.units import some

_UNFAIR_SHARE = 0.5  # A brake on so many more of the baseline's turns moves its median.


def other_place(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    """Yields a note if the sides were measured in different places.

    A file need not say where it was measured, but two that do should agree.
    """
    before, after = baseline.target, candidate.target
    if candidate.failed_as_a_whole and not after.device:
        return  # It reached no card, and a new host name alone does not make another place.
    if before.sku == after.sku and is_same_card(baseline, candidate):
        return
    pairs = zip(vars(before).values(), vars(after).values(), strict=True)
    if any(old and new and old != new for old, new in pairs):
        yield Finding(Code.CONFOUNDER, f"the place differs: {before}, then {after}")


def _changed_libraries(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    """Yields a note that names each of a framework's libraries that is not the baseline's."""
    before, after = baseline.fingerprint, candidate.fingerprint
    if not before or not after:
        return
    old, new = (
        {lib.name.partition(".so")[0]: lib.sha256 for lib in libraries if lib.role == "framework"}
        for libraries in (before.libraries, after.libraries)
    )
    changes = [
        f"{name} went from {version} to {after.runtime[name]}"
        for name, version in before.runtime.items()
        if after.runtime.get(name, version) != version
    ]
    if files := sorted(name for name in old.keys() & new.keys() if old[name] != new[name]):
        changes.append(f"the files of {some(files)} differ")
    if old and new and changes:
        yield Finding(Code.LIBRARY_CHANGED, "; ".join(changes))


def circumstances(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    yield from _changed_libraries(baseline, candidate)
    before, after = baseline.context, candidate.context
    is_said = any(fault.code.has(Trait.UNLIKE_SIDES) for fault in candidate.faults)
    for key, earlier in before.items():
        if not is_said and after.get(key, earlier) != earlier:
            yield Finding(Code.CONFOUNDER, f"the {key} differs: {earlier}, then {after[key]}")
    old, new = _throttle_reasons(baseline), _throttle_reasons(candidate)
    # A faster driver may well reach the power cap, but any other brake flatters the candidate.
    is_unfair = _share(old, ~Throttle.POWER) - _share(new, ~Throttle.POWER) > _UNFAIR_SHARE
    for role, bits in (("baseline", old), ("candidate", new)):
        if bits.any():
            why = Throttle(int(np.bitwise_or.reduce(bits)))
            share = _share(bits, why)
            message = f"the device was throttled ({why}) in {share:.0%} of the {role}'s turns"
            outcome = Outcome.BROKEN if is_unfair and role == "baseline" else None
            yield Finding(Code.THROTTLED, message, outcome)


def is_braked(side: Measurement) -> bool:
    """Returns whether heat or the hardware held the device back in most of its turns."""
    return _share(_throttle_reasons(side), Throttle.HEAT | Throttle.HARDWARE) > _UNFAIR_SHARE


def _throttle_reasons(side: Reference) -> Ints:
    """Returns the bits of `Throttle` for each turn in which the node told them."""
    results = side.results if isinstance(side, Measurement) else ()
    seen = [r.telemetry["throttle"].values for r in results if "throttle" in r.telemetry]
    return np.concatenate([[], *seen]).astype(np.int64)


def _share(bits: Ints, reasons: Throttle) -> float:
    return np.count_nonzero(bits & int(reasons)) / max(len(bits), 1)
