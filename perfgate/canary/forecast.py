"""The plan of a rollout: what a request would do if every node passed, and what that costs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import NamedTuple

from perfgate.canary.entries import Course, Measured, Requested
from perfgate.canary.state import Rollout
from perfgate.canary.verdict import UPGRADED, Status
from perfgate.canary.waves import next_batch
from perfgate.canary.words import MOST_NAMES
from perfgate.fleet.node_states import Hook, Hooked
from perfgate.measure.benchmarks import select
from perfgate.measure.duration import CHANGE_SECONDS
from perfgate.measure.runner import RUN_ROUNDS
from perfgate.model.fleet import HOOKS, Canary
from perfgate.model.plan import Plan
from perfgate.model.units import count, format_duration, some
from perfgate.report.document import Document, Line, Tone
from perfgate.report.json import dump

# These seconds are guesses, for a rollout that has not yet timed its own steps.
_HOOK_SECONDS = {Hook.RESERVE: 60.0, Hook.APPLY: CHANGE_SECONDS, Hook.RELEASE: 5.0}
_RUN_START, _ROUND_START, _BENCHMARK = 3.0, 0.5, 0.06


@dataclass(frozen=True)
class SkuOutlook:
    """What a request has still to do for one SKU, if every node passes."""

    course: Course
    requested: int
    waves: tuple[tuple[str, ...], ...]
    controls: tuple[str, ...]  # They are those of its first batch.
    atypical: tuple[str, ...]
    is_stopped: bool
    seconds: float
    node_seconds: float  # This is the time out of service, summed over the nodes.
    is_timed: bool  # The times come from the rollout's own journal, and are no guesses.


@dataclass(frozen=True)
class Outlook:
    """What a request would do, and how long that would take with its soaks."""

    skus: tuple[SkuOutlook, ...]
    seconds: float

    @property
    def node_hours(self) -> float:
        return sum(sku.node_seconds for sku in self.skus) / 3600


def _lines_of(sku: SkuOutlook) -> Iterator[str]:
    if sku.is_stopped:
        yield "it has a STOP, so it would only be rolled back"
        return
    for number, nodes in enumerate(sku.waves, start=1):
        yield f"wave {number}: {some(nodes, MOST_NAMES) or 'none'}"
    yield f"controls, changed last: {some(sku.controls) or 'none'}"
    if sku.atypical:
        yield f"unlike their peers, and so no canaries or controls: {some(sku.atypical)}"


def plan_document(outlook: Outlook, canary: Canary, remark: str | None) -> Document:
    return Document(list(_plan_lines(outlook, canary, remark)))


def _plan_lines(outlook: Outlook, canary: Canary, remark: str | None) -> Iterator[Line]:
    for sku in outlook.skus:
        course, size = sku.course, count(len(sku.course.nodes), "node")
        if sku.requested < len(course.nodes):
            size = f"{sku.requested:,} of {size}"
        title = f"{course.sku}: {size}, from {course.old} to {course.new}"
        yield Line(title, tone=Tone.STRONG, below=list(map(Line, _lines_of(sku))))
    for name in HOOKS:
        yield Line(f"{name}: {' '.join(canary.hooks.get(name, ['(no hook)']))}", tone=Tone.SOFT)
    out = count(canary.max_out, "node")
    yield Line(f"Out of service at once: at most {out}. Each wave soaks for {canary.soak:g} s.")
    if canary.approve:
        yield Line("Each wave after the first waits for approval, which the estimate leaves out.")
    basis = "That is a guess, until this rollout has timed a batch of each SKU."
    if all(sku.is_timed for sku in outlook.skus):
        basis = "That is by the times of this rollout's batches so far."
    yield Line(
        f"Estimated duration: {format_duration(outlook.seconds)}, with {outlook.node_hours:.2f} "
        f"node-hours out of service. {basis}"
    )
    if remark:
        yield Line(remark)
    missing = " and ".join(name for name in ("apply", "rollback") if name not in canary.hooks)
    first = f"Add a hook for {missing}, then add" if missing else "Add"
    yield Line(f"Nothing was changed. {first} --apply to do this.")


def render_plan_json(outlook: Outlook) -> str:
    plans = [
        {
            "sku": part.course.sku,
            "old": part.course.old,
            "new": part.course.new,
            "waves": part.waves,
        }
        for part in outlook.skus
    ]
    estimate = {
        "seconds": round(outlook.seconds),
        "node_hours": round(outlook.node_hours, 3),
        "is_timed": all(sku.is_timed for sku in outlook.skus),
    }
    return dump("canary-plan", {"plan": plans, "estimate": estimate})


class _Pace(NamedTuple):
    """The seconds that a batch keeps its nodes out of service."""

    change: float
    recheck: float
    is_timed: bool


def _timed_steps(earlier: Rollout, sku: str) -> dict[str, float]:
    """The median seconds of each hook and each phase of measuring, in the SKU's changes so far."""
    batches = {batch.number for batch in earlier.batches_of(sku, "change")}
    seconds, started, last_hook = defaultdict(list), dict[str, datetime](), None
    for at, event in earlier.history:
        if isinstance(event, Requested):
            started, last_hook = {}, None  # The time between two runs is no step's.
        elif isinstance(event, Hooked) and event.batch in batches:
            if event.state == "started":
                started[event.node] = at
            elif event.node in started:
                seconds[str(event.hook)].append((at - started[event.node]).total_seconds())
            last_hook = at
        elif isinstance(event, Measured) and event.batch in batches and last_hook:
            seconds[event.phase].append((at - last_hook).total_seconds())
    return {step: median(times) for step, times in seconds.items()}


def _pace(plan: Plan, request: Requested, earlier: Rollout) -> _Pace:
    canary, sku = plan.canary, plan.skus[request.course.sku]
    devices = (sku.machine and sku.machine.devices) or max(sku.resources.values(), default=1)
    one_round = _ROUND_START + _BENCHMARK * len(select(plan, sku, request.globs))
    visit = devices * canary.runs * (_RUN_START + (canary.rounds or RUN_ROUNDS) * one_round)
    guessed = {str(h): time if h in canary.hooks else 0.0 for h, time in _HOOK_SECONDS.items()}
    timed = _timed_steps(earlier, sku.name)
    steps = guessed | {"before": visit, "after": visit} | timed
    recheck = steps[Hook.RESERVE] + steps["before"] + steps[Hook.RELEASE]
    return _Pace(recheck + steps[Hook.APPLY] + steps["after"], recheck, "after" in timed)


def _of_sku(
    plan: Plan, request: Requested, rollout: Rollout, atypical: Collection[str], pace: _Pace
) -> SkuOutlook:
    canary, sku = plan.canary, request.course.sku
    waiting = [] if rollout.is_stopped(sku) else rollout.requested(sku, Status.WAITING)
    upgraded = rollout.requested(sku, *UPGRADED)
    is_first = not rollout.having(sku, *UPGRADED)
    waves, controls, seconds, node_seconds = [], list[str](), 0.0, 0.0
    for number, target in enumerate(canary.targets(len(request.nodes)), start=1):
        wave, size = list[str](), 0
        while waiting and len(upgraded) < target:
            wanted = 1 if is_first else target - len(upgraded)
            batch = next_batch(waiting, upgraded, wanted, canary.max_out, canary.controls, atypical)
            controls = controls or list(batch.controls)
            waiting = [node for node in waiting if node not in batch.nodes]
            upgraded, is_first = [*upgraded, *batch.nodes], False
            wave += batch.nodes
            size = len(batch.nodes) + len(batch.controls)
            seconds += pace.change
            node_seconds += size * pace.change
        if wave and canary.soak and number < len(canary.waves):
            seconds += pace.recheck
            node_seconds += size * pace.recheck
        waves.append(tuple(wave))
    return SkuOutlook(
        course=rollout.courses[sku],
        requested=len(request.nodes),
        waves=tuple(waves),
        controls=tuple(controls),
        atypical=tuple(node for node in request.nodes if node in atypical),
        is_stopped=rollout.is_stopped(sku),
        seconds=seconds,
        node_seconds=node_seconds,
        is_timed=pace.is_timed,
    )


def forecast(
    plan: Plan,
    rollout: Rollout,
    requests: Sequence[Requested],
    atypical: Mapping[str, Collection[str]],
) -> Outlook:
    """Returns the outlook for these requests.

    The `rollout` takes the requests in, and is not to be used for anything else afterwards.
    """
    paces = [_pace(plan, request, rollout) for request in requests]
    for request in requests:
        rollout.add(request)
    skus = []
    for request, pace in zip(requests, paces, strict=True):
        unlike = {*rollout.atypical[request.course.sku], *atypical.get(request.course.sku, ())}
        skus.append(_of_sku(plan, request, rollout, unlike, pace))
    soaks = sum(any(sku.waves[wave] for sku in skus) for wave in range(len(plan.canary.waves) - 1))
    return Outlook(tuple(skus), sum(sku.seconds for sku in skus) + soaks * plan.canary.soak)
