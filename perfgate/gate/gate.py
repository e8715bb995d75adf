"""The gate has each SKU's candidates measured against its baseline, and judges what comes back."""

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from perfgate.fleet.dispatch import dispatch, new_run, split_of
from perfgate.gate.duel import Duel, KeptDuel, named
from perfgate.gate.stored import StoredSku, pair_with_stored
from perfgate.judge.checks import plan_checks
from perfgate.judge.coverage import driver_changes
from perfgate.judge.device import Terms
from perfgate.judge.error_rates import rounds_to_advise
from perfgate.judge.suite import judge_suite
from perfgate.measure.selection import Selection, only_stack, stack_name, stack_names, with_editions
from perfgate.model.baseline import newest_editions
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Fault
from perfgate.model.pair import Comparison, Method, Pair
from perfgate.model.plan import STORED, Sku
from perfgate.model.run import Measurement, Run, Target
from perfgate.model.sharing import baselines_to_write, candidates_to_write
from perfgate.model.units import count, format_percent
from perfgate.progress import Progress
from perfgate.store.baselines import read_baselines

# No machine does better than these seconds, so a budget that they rule out is hopeless anywhere.
FASTEST_START, FASTEST_BENCHMARK = 0.1, 0.02


@dataclass(frozen=True)
class GateResult:
    """A gate's verdict, and the runs that it measured."""

    comparison: Comparison
    baseline: Run | None  # There is none where all baselines are stored.
    candidate: Run  # It has a measurement for each device and candidate.


def gate(
    selection: Selection,
    baseline: str | None,
    chosen: tuple[str, ...],
    keep_going: bool,
    progress: Progress,
    rounds: int | None = None,
    *,
    expect_change: bool = False,
    use_kept: bool = True,
) -> GateResult:
    """Gives each SKU its job, and judges what comes back. A duel runs at least `rounds` rounds.

    The `chosen` candidates, or else each SKU's, share one baseline, and get an outcome each.
    Without `use_kept`, a stored baseline is compared by its numbers alone.
    """
    plan, run = selection.plan, new_run(selection)
    candidates = {sku.name: _candidates(selection, sku, chosen) for sku in selection.skus}
    asked = [(sku, name) for sku, names in candidates.items() for name in names]
    selection = replace(selection, has_several_pairs=len(asked) > 1)
    jobs: list[Duel] = []
    stored: list[StoredSku] = []
    for sku in selection.skus:
        new = candidates[sku.name]
        old = new[0] if plan.earlier else stack_name(sku, "baseline", baseline, "--baseline")
        split = replace(split_of(selection, sku.name), candidates=len(new))
        duel = Duel(sku.name, old, new, rounds or 0, keep_going, split, run.day)
        if old != STORED:
            jobs.append(duel)
        else:
            baselines = list(read_baselines(plan.baselines, sku.name).values())
            stored.append(stored_sku := StoredSku(sku.name, new, baselines))
            if use_kept and (kept := stored_sku.stack_of_copies(plan)):
                duel = replace(duel, baseline=kept, split=split.with_backstop())
                jobs.append(KeptDuel(**vars(duel), copies=stored_sku.copies))
        refuse_if_it_cannot_fail(selection, sku, paired=old != STORED, candidates=len(new))

    selection = with_editions(selection, newest_editions(b for s in stored for b in s.baselines))
    terms = Terms(plan.policy, today=run.day)
    duels, of_stored_skus = dispatch(selection, jobs, progress), {sku.name for sku in stored}
    dueled = [Pair(*sides, Method.SEQUENTIAL) for sides in duels.results]
    with_kept = [pair for pair in dueled if pair.target.sku in of_stored_skus]
    of_stored = pair_with_stored(selection, stored, with_kept, terms, keep_going, progress)
    pairs = [pair for pair in dueled if pair.target.sku not in of_stored_skus]
    pairs += of_stored.results
    left_out = duels.left_out | of_stored.left_out
    pairs += _unmeasured(selection, candidates, pairs)
    ranks: dict[object, int] = {place: rank for rank, place in enumerate(asked)}
    pairs.sort(key=lambda pair: ranks.get((pair.target.sku, pair.stack), len(ranks)))

    targets = {pair.target for pair in dueled}
    live = baselines_to_write([pair for pair in pairs if pair.target in targets])
    run = replace(run, measurements=candidates_to_write(pairs), left_out=left_out)
    run = replace(run, duel=uuid.uuid4().hex if live else None, expects_change=expect_change)
    changes = driver_changes(pairs if expect_change else of_stored.results, expect_change)
    comparison = judge_suite(pairs, terms, left_out, changes)
    return GateResult(comparison, replace(run, measurements=live) if live else None, run)


def _candidates(selection: Selection, sku: Sku, chosen: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the SKU's candidates. Under --against there is one, which is its own baseline."""
    plan = selection.plan
    if plan.earlier:
        chosen = (only_stack(sku, "candidate", chosen, "--candidate"),)
    return tuple(
        plan.stack(name).name for name in stack_names(sku, "candidate", chosen, "--candidate")
    )


def _unmeasured(
    selection: Selection, candidates: Mapping[str, Sequence[str]], pairs: Sequence[Pair]
) -> list[Pair]:
    """Returns a broken pair for each SKU or node that was asked for, and that a `when` left out."""
    skus, nodes = {p.target.sku for p in pairs}, {p.target.node for p in pairs}
    asked = selection.named_skus if selection.named_nodes else selection.nodes
    fault = Fault(Code.RESULT_MISSING, "it was asked for, and the SKU's `when` leaves it out")
    absent = [
        (Measurement(Target(sku, node)), stack)
        for sku, of_sku in selection.nodes.items()
        for node in of_sku
        for stack in candidates[sku]
        if (sku in asked and sku not in skus)
        or (node in selection.named_nodes and node not in nodes)
    ]
    return [
        Pair(
            empty, named(replace(empty, faults=(fault,)), selection.plan, stack), Method.SEQUENTIAL
        )
        for empty, stack in absent
    ]


def refuse_if_it_cannot_fail(
    selection: Selection, sku: Sku, paired: bool, candidates: int = 1
) -> None:
    """Refuses a SKU whose policy or budget could never show a regression."""
    policy = selection.plan.policy
    benchmarks = selection.benchmarks_of(sku.name)
    split = replace(split_of(selection, sku.name), candidates=candidates)
    checks = plan_checks(Target(sku.name), benchmarks, policy, split)
    if not checks:
        problem = f"the policy gates no metric of SKU '{sku.name}', so it could never fail"
        raise InputError(problem, "Check `metrics` under `policy.benchmarks`.", sku.place)
    for check in checks:
        if check.limit and check.work and not check.work[0]:
            raise InputError(
                f"{check.benchmark.name} has a limit on {check.limit.on}, and states no such work",
                "Narrow the limit's glob, or give a kernel of your own its `bytes` or `flops`.",
                Place(str(selection.plan.path)),
            )
    rounds = rounds_to_advise(max(check.alpha for check in checks)) if paired else 2
    least = rounds * (FASTEST_START + FASTEST_BENCHMARK * len(benchmarks))
    if (budget := policy.of(sku.name).budget) < least:
        raise InputError(
            f"a budget of {budget:g} s could never fail SKU '{sku.name}': at "
            f"{format_percent(policy.false_alarm)} false alarms over "
            f"{count(len(checks), 'metric')}, a regression takes {rounds} rounds to show",
            f"Give it {math.ceil(least * 5)}s or more with --budget, or run less with -k.",
        )
