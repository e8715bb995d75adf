"""Notes what else differed between two sides, and may have moved the numbers."""

from collections.abc import Iterator

import numpy as np

from perfgate.model.findings import Code, Finding
from perfgate.model.pairing import Reference
from perfgate.model.profile import Throttle
from perfgate.model.run import Measurement, Target


def other_place(before: Target, after: Target) -> Iterator[Finding]:
    """A file need not say where it was measured, but two that do should agree."""
    pairs = zip(vars(before).values(), vars(after).values(), strict=True)
    if any(old and new and old != new for old, new in pairs):
        yield Finding(Code.CONFOUNDER, f"the place differs: {before}, then {after}")


def circumstances(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    before, after = baseline.context, candidate.context
    for key, earlier in before.items():
        if after.get(key, earlier) != earlier:
            yield Finding(Code.CONFOUNDER, f"the {key} differs: {earlier}, then {after[key]}")
    for role, side in (("baseline", baseline), ("candidate", candidate)):
        results = side.results if isinstance(side, Measurement) else ()
        seen = [r.telemetry["throttle"].values for r in results if "throttle" in r.telemetry]
        if seen and (bits := np.concatenate(seen).astype(int)).any():
            share = np.count_nonzero(bits) / len(bits)
            why = Throttle(int(np.bitwise_or.reduce(bits)))
            message = f"the device was throttled ({why}) in {share:.0%} of the {role}'s turns"
            yield Finding(Code.THROTTLED, message)
