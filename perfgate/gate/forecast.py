"""What `baseline accept` says of the later gate: how it will decide, and how sharply."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from perfgate.gate.baseline_tables import in_units
from perfgate.judge.holdable import Holdable, Reach, Sharpness, sharpness
from perfgate.measure.kept.keep import is_tied_to_module
from perfgate.model.baseline import Baseline
from perfgate.model.policy import Policy
from perfgate.model.target import Target
from perfgate.model.units import count, format_percent, some
from perfgate.stats.drift import MIN_RUNS

_OFTEN_ENOUGH = 0.9  # If a clean upgrade passes less often, the user is told what would help.
_SELDOM = 0.05


def stored_files(accepted: Mapping[Path, Baseline], each: bool) -> Iterator[str]:
    """Says how many runs the files hold: of `each`, or once for the like ones of a folder."""
    alike = defaultdict(list)
    for path, baseline in accepted.items():
        alike[path if each else path.parent, len(baseline.runs)].append(path)
    for (place, runs), paths in alike.items():
        files = paths[0] if len(paths) == 1 else f"Each of {len(paths):,} files in {place}"
        yield f"{files} holds {count(runs, 'run')}."


def forecast(
    baselines: Sequence[Baseline], policy: Policy, copies: Mapping[Target, str]
) -> Iterator[str]:
    """Yields the sentences, each once. `copies` says what became of each node's copy."""
    places = defaultdict(list)
    for node, said in copies.items():
        places[said].append(node)
    for baseline in baselines:
        places[_method(baseline)].append(baseline.target)
    for said, targets in places.items():
        skus = some(list(dict.fromkeys(str(target.sku) for target in targets)))
        nodes = some(list(dict.fromkeys(str(target.node) for target in targets)))
        yield f"{skus} on {nodes}: {said}."
    advice: list[str] = []
    for sharp in sharpness(baselines, policy):
        of_sku = [baseline for baseline in baselines if baseline.target.sku == sharp.sku]
        if not all(map(_will_duel, of_sku)):
            first, *details = _sharpness(sharp, of_sku)
            yield f"{sharp.sku}: {first}"
            yield from (f"  {detail}" for detail in details)
            advice += _advice(sharp)
        elif (sharp.passes or 0) < _OFTEN_ENOUGH:
            yield f"{sharp.sku}: {next(_sharpness(sharp, of_sku))}"
            advice.append("`perfgate baseline show` lists each metric's drift.")
        if faulty := sorted({str(fault.benchmark) for b in of_sku for fault in b.faults}):
            yield f"{sharp.sku}: these have a waived fault, and no times: {', '.join(faulty)}."
    yield from dict.fromkeys(advice)


def _will_duel(baseline: Baseline) -> bool:
    is_tied = baseline.fingerprint and is_tied_to_module(baseline.fingerprint)
    return bool(baseline.kept_driver) and not is_tied


def _method(baseline: Baseline) -> str:
    if baseline.fingerprint and is_tied_to_module(baseline.fingerprint):
        return (
            "the stored numbers will decide the gate. No copy of the driver is kept, since "
            "NVIDIA's libraries cannot run under another kernel module"
        )
    if baseline.kept_driver:
        return (
            "the gate will duel with the kept driver, at the policy's tolerances. The stored "
            "numbers must also pass only if the OS kernel, a module, the firmware or a setting "
            "changes too, and for your own programs"
        )
    return "the stored numbers will decide the gate, since no copy of the driver is kept"


def _sharpness(sharp: Sharpness, baselines: Sequence[Baseline]) -> Iterator[str]:
    if sharp.passes is None:
        short = {n: None for b in baselines for n in b.benchmarks if b.runs_of(n) < MIN_RUNS}
        yield (
            f"it takes {MIN_RUNS} runs to measure drift, so by their stored numbers these cannot "
            f"pass yet: {some(list(short))}."
        )
        return
    share = f"about {min(sharp.passes, 0.99):.0%} of the time"
    often = f"pass {share}" if sharp.passes >= _SELDOM else "seldom pass"
    yield f"by stored numbers, a clean upgrade with a reboot should {often}."
    for what, reach in (
        ("work on the card", sharp.card),
        ("the host's overheads", sharp.overheads),
    ):
        if reach:
            yield _reach(what, reach)
    if sharp.passes < _OFTEN_ENOUGH and (held := sharp.bluntest) and held.tolerance:
        check = held.check
        needs = f"needs {in_units(check, held.tolerance)}"
        yield (
            f"The least steady metric is {check.benchmark.name} {check.metric}, "
            f"which is allowed {in_units(check, check.tolerance)} "
            f"and {'is too unsteady for any useful tolerance' if _is_hopeless(held) else needs}."
        )


def _advice(sharp: Sharpness) -> Iterator[str]:
    if sharp.passes is None:
        return
    if sharp.boots == 1:
        yield (
            "The shift of a reboot is assumed; to measure it, reboot and run "
            "`perfgate baseline accept --runs 1`."
        )
    if sharp.passes >= _OFTEN_ENOUGH:
        return
    if sharp.bluntest and _is_hopeless(sharp.bluntest):
        yield "Stop other work on the node, and run `perfgate baseline accept --replace`."
    else:
        yield "`perfgate baseline widen --dry-run` shows the tolerances that these runs can hold."


def _is_useless(needed: float, allowed: float) -> bool:
    """Whether a relative tolerance is so wide that its figure would tell nothing."""
    return needed > max(1, 3 * allowed)


def _is_hopeless(held: Holdable) -> bool:
    return held.check.scale.is_relative and _is_useless(held.tolerance or 0, held.check.tolerance)


def _reach(what: str, reach: Reach) -> str:
    allowed, holds, finds = map(format_percent, reach)
    if _is_useless(reach.holds, reach.tolerance):
        return f"For {what}, the runs are too unsteady to gate by."
    found = f"a slowdown of {finds} is found 19 times in 20"
    if reach.holds > reach.tolerance:
        return (
            f"For {what}, the runs vary too much to hold {allowed}: they hold {holds}, and {found}."
        )
    return f"For {what}, the tolerance is {allowed}, and {found}."
