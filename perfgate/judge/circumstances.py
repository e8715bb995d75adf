"""What else differed between two sides, and may have moved the numbers."""

from collections.abc import Iterator

import numpy as np

from perfgate.model.findings import Code, Finding
from perfgate.model.pairing import Reference
from perfgate.model.profile import Throttle
from perfgate.model.run import Measurement


def circumstances(baseline: Reference, candidate: Measurement) -> Iterator[Finding]:
    before, after = baseline.context, candidate.context
    for key in (key for key in before if after.get(key, before[key]) != before[key]):
        yield Finding(Code.CONFOUNDER, f"the {key} differs: {before[key]}, then {after[key]}")
    for role, side in (("baseline", baseline), ("candidate", candidate)):
        results = side.results if isinstance(side, Measurement) else ()
        seen = [r.telemetry["throttle"].values for r in results if "throttle" in r.telemetry]
        if seen and (bits := np.concatenate(seen).astype(int)).any():
            share, why = (
                np.count_nonzero(bits) / len(bits),
                Throttle(int(np.bitwise_or.reduce(bits))),
            )
            message = f"the device was throttled ({why}) in {share:.0%} of the {role}'s turns"
            yield Finding(Code.THROTTLED, message)
