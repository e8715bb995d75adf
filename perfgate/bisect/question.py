"""Turns the flags and the last gate into a bisect's question: its stacks, benchmarks and node."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from perfgate.bisect.bisection import Asked, Symptom
from perfgate.bisect.symptoms import symptoms_of, worst_pair
from perfgate.fleet.change import known_good_stack
from perfgate.fleet.fabric import refuse_too_few_nodes
from perfgate.fleet.hooks import require_provable
from perfgate.measure.benchmarks import is_named, shipped_with
from perfgate.measure.selection import Selection, definition_of, selection_of, stack_name
from perfgate.measure.stacks.installers import package_of, packages_of
from perfgate.measure.stacks.releases import as_version, releases
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Trait
from perfgate.model.fingerprint import TORCH
from perfgate.model.plan import Expect, Plan, Sku, Stack
from perfgate.model.units import some
from perfgate.model.verdict import Verdict
from perfgate.progress import Progress
from perfgate.readers.results import load_run
from perfgate.store import documents
from perfgate.store.reports import BASELINE, CANDIDATE, VERDICT

_HOW = "Give --stacks A,B,C, or --package NAME --good VERSION --bad VERSION."
_PIN = re.compile(r"[^=<>!~]+?(==?\s*| )(?P<version>\d[\w.]*)([= ](?P<build>[\w.*+]+))?")


@dataclass(frozen=True)
class Flags:
    """What the command line says about a bisect. The last gate supplies the rest."""

    stacks: Sequence[str] = ()
    packages: Sequence[str] = ()
    good: str | None = None
    bad: str | None = None
    skus: Sequence[str] = ()
    globs: Sequence[str] = ()
    nodes: Sequence[str] = ()
    here: bool = False
    fix: bool = False
    sweep: bool = False
    apply: bool = False
    candidate: str | None = None


@dataclass(frozen=True)
class _FailedGate:
    """What the last gate's report says about its worst SKU."""

    sku: str
    node: str | None
    benchmarks: tuple[str, ...]
    baseline: str | None
    candidate: str | None
    rare_fault: Code | None  # Its worst symptom, if that may spare some processes.
    others: Sequence[str] = ()  # These candidates of the SKU failed too.


class _Ends(NamedTuple):
    """The two stacks that the last gate compared, or else those of the SKU."""

    baseline: Stack | None
    candidate: Stack | None


def question(plan: Plan, flags: Flags, gate: Path, progress: Progress) -> tuple[Selection, Asked]:
    """Returns what to measure, whose plan has a stack for each release, and the question."""
    failed = _failed_gate(gate, plan, flags)
    skus, globs = flags.skus, flags.globs
    if failed and not skus:
        skus = [failed.sku]
    if failed and failed.benchmarks and not globs:
        globs = failed.benchmarks
        progress.note(f"the gate in {gate} failed on {some(globs)}")
    if failed and failed.others and not flags.stacks:
        progress.note(
            f"this follows {failed.candidate}; {', '.join(failed.others)} failed too, "
            "and --candidate chooses another"
        )
    selection = selection_of(plan, skus, globs, flags.nodes, flags.here)
    sku = _only_sku(selection)
    nodes = selection.nodes.get(sku.name, ())
    node = failed.node if failed and failed.node in nodes else next(iter(nodes), None)

    stacks, fix = _stacks(plan, flags, _ends(plan, sku, flags, failed), progress)
    if flags.apply:
        remedy = "With --apply a bisect changes only one node: gate each stack on all of them"
        refuse_too_few_nodes(selection, sku.name, 1, remedy)
        require_provable(plan, stacks)
        known_good_stack(plan, sku)  # Refuses now, while the last bisect's report is still there.
    else:
        _require_loadable(stacks)
    asked = Asked(
        sku=sku.name,
        node=node,
        stacks=tuple(stack.name for stack in stacks),
        globs=tuple(globs),
        fix=fix,
        sweep=flags.sweep,
        on_system=flags.apply,
        definition=definition_of(plan, sku, stacks, globs).sealed,
        gate_saw=failed.rare_fault if failed else None,
    )
    searched = {stack.name: replace(stack, may_be_twin=not flags.apply) for stack in stacks}
    selection = replace(
        selection,
        plan=replace(plan, stacks=plan.stacks | searched),
        left_out={},
        nodes={sku.name: (node,)} if node else {},
    )
    return selection, asked


def _failed_gate(folder: Path, plan: Plan, flags: Flags) -> _FailedGate | None:
    if not (folder / VERDICT).exists():
        return None

    def is_wanted(symptom: Symptom) -> bool:
        return symptom.target.sku in (flags.skus or plan.skus)

    verdict = documents.load(Verdict, folder / VERDICT)
    if flags.candidate and all(pair.stack != flags.candidate for pair in verdict.pairs):
        return None  # It has nothing to say about that stack.
    verdict, others = worst_pair(verdict, flags.candidate, is_wanted)
    symptoms = list(filter(is_wanted, symptoms_of(verdict)))
    if not symptoms:
        return None
    worst = symptoms[0]
    sku = str(worst.target.sku)
    names = [
        symptom.benchmark for symptom in symptoms if symptom.benchmark and symptom.target.sku == sku
    ]
    failed = _FailedGate(
        sku=sku,
        node=worst.target.node,
        benchmarks=tuple(dict.fromkeys(names)),
        baseline=_stack_in(folder / BASELINE, sku),
        candidate=next((pair.stack for pair in verdict.pairs if pair.sku == sku), None)
        or _stack_in(folder / CANDIDATE, sku),
        rare_fault=worst.code if worst.code and worst.code.has(Trait.INTERMITTENT) else None,
        others=others,
    )
    # Another matrix's gate may have left the report there.
    known = [*shipped_with(plan), *plan.benchmarks]
    has_benchmarks = all(any(is_named(benchmark, name) for benchmark in known) for name in names)
    return failed if has_benchmarks and failed.candidate in plan.stacks else None


def _stack_in(file: Path, sku: str) -> str | None:
    measurements = load_run(file).measurements if file.exists() else ()
    return next(
        (device.stack.name for device in measurements if device.stack and device.target.sku == sku),
        None,
    )


def _only_sku(selection: Selection) -> Sku:
    if len(selection.skus) == 1:
        return selection.skus[0]
    left_out = "; ".join(f"{sku}: {why}" for sku, why in selection.left_out.items())
    how_many = len(selection.skus) or f"none ({left_out})"
    raise InputError(
        f"a bisect is of one SKU, and {how_many} apply here",
        "Choose one with --sku.",
        Place(str(selection.plan.path)),
    )


def _ends(plan: Plan, sku: Sku, flags: Flags, failed: _FailedGate | None) -> _Ends:
    baseline, candidate = sku.baseline, None
    names_bad_end = flags.stacks or (flags.packages and flags.bad)
    if failed:
        baseline, candidate = failed.baseline or baseline, failed.candidate
    elif flags.candidate:
        candidate = plan.stack(flags.candidate).name
    elif len(sku.candidates) == 1 or (sku.candidates and not names_bad_end):
        candidate = stack_name(sku, "candidate", None, "--candidate")
    return _Ends(plan.stacks.get(baseline or ""), plan.stacks.get(candidate or ""))


def _stacks(plan: Plan, flags: Flags, ends: _Ends, progress: Progress) -> tuple[list[Stack], bool]:
    """Returns the stacks from the good end to the bad one, and whether that is backward in time."""
    if flags.stacks:
        return _listed_stacks(plan, flags), flags.fix
    if packages := _packages(plan, flags, ends):
        return _release_stacks(plan, flags, ends, packages, progress)
    if not ends.baseline or not ends.candidate or ends.baseline == ends.candidate:
        raise InputError("there is nothing to bisect between", _HOW)
    return [ends.baseline, ends.candidate], False


def _listed_stacks(plan: Plan, flags: Flags) -> list[Stack]:
    if flags.packages or flags.good or flags.bad:
        raise InputError("--stacks does not go with --package, --good or --bad", _HOW)
    if flags.candidate:
        raise InputError("--stacks does not go with --candidate", "List it last in --stacks.")
    if len(set(flags.stacks)) < max(len(flags.stacks), 2):
        raise InputError("--stacks takes two or more different stacks", "List them oldest first.")
    stacks = [plan.stack(name) for name in flags.stacks]
    return stacks[::-1] if flags.fix else stacks


def _packages(plan: Plan, flags: Flags, ends: _Ends) -> list[str]:
    """The packages whose releases are searched: those named, or those that the ends pin apart."""
    if flags.packages:
        of_conda = {
            name for stack in plan.stacks.values() if stack.conda for name in packages_of(stack)
        }
        return [
            package_of(name, conda=spec != name or name.lower() in of_conda) or name
            for spec in flags.packages
            for name in [spec.removeprefix("conda:")]
        ]
    old, new = _pinned_versions(ends.baseline), _pinned_versions(ends.candidate)
    moved = [name for name in old if name in new and new[name] != old[name]]
    if not moved and (flags.good or flags.bad):
        return list(new)[:1]
    return moved


def _release_stacks(
    plan: Plan, flags: Flags, ends: _Ends, packages: Sequence[str], progress: Progress
) -> tuple[list[Stack], bool]:
    package = packages[0]
    good = flags.good or _pinned_versions(ends.baseline).get(package)
    bad = flags.bad or _pinned_versions(ends.candidate).get(package)
    if not good or not bad or as_version(good) == as_version(bad):
        raise InputError(f"{package} needs two versions to bisect between", _HOW)
    fix = as_version(good) > as_version(bad)
    if flags.fix and not fix:
        raise InputError("a fix comes after the fault", "Give the later version as --good.")
    from_conda = any(spec.startswith("conda:") for spec in flags.packages)
    template = _template(plan, ends, package, from_conda)
    oldest, newest = sorted((good, bad), key=as_version)
    versions = releases(template, package, oldest, newest, progress)
    progress.note(f"{package} has {len(versions)} releases from {versions[0]} to {versions[-1]}")
    stacks = [_at_release(template, packages, version) for version in versions]
    if fix:
        stacks.reverse()
    return stacks, fix


def _pinned_versions(stack: Stack | None) -> dict[str, str]:
    if stack is None:
        return {}
    versions = {}
    for name, requirement in packages_of(stack).items():
        if name and (pin := _PIN.fullmatch(requirement)):
            versions[name] = pin["version"]
    return versions


def _template(plan: Plan, ends: _Ends, package: str, from_conda: bool) -> Stack:
    """Returns the stack on which a package's releases are modelled.

    A stack that has the package lends its settings and its other packages to each release.
    """
    for stack in (ends.candidate, ends.baseline, *plan.stacks.values()):
        if stack is None or (from_conda and not stack.conda):
            continue
        if package in packages_of(stack):
            return stack
    is_torch = ends.candidate and ends.candidate.backend == TORCH
    bare = Stack("", backend=TORCH) if is_torch else Stack("")
    return replace(bare, conda=(package,)) if from_conda else replace(bare, pip=(package,))


def _at_release(template: Stack, packages: Sequence[str], version: str) -> Stack:
    listed = packages_of(template)
    wanted = [f"{name}=={version}{_any_build_like(listed.get(name, ''))}" for name in packages]
    others = template.pip or template.conda
    wanted += [
        requirement
        for requirement in others
        if package_of(requirement, bool(template.conda)) not in packages
    ]
    stack = replace(template, name=version, expect=Expect(), place=None)
    if template.conda:
        return replace(stack, conda=tuple(wanted))
    return replace(stack, pip=tuple(wanted))


def _any_build_like(spec: str) -> str:
    """Keeps a conda build's variant, as in `cpu_mkl_h261e0c4_0`, without its hash and number."""
    pin = _PIN.fullmatch(spec)
    if not pin or not pin["build"]:
        return ""
    return "=" + re.sub(r"(h[0-9a-f]{7})?_\d+$", "*", pin["build"])


def _require_loadable(stacks: Sequence[Stack]) -> None:
    """Refuses stacks that differ only in what they expect.

    Without --apply, the stacks must differ in something that perfgate itself can load.
    """
    first, *others = (replace(named, name="", expect=Expect(), place=None) for named in stacks)
    load_the_same = all(other == first for other in others)
    if load_the_same and any(stack.expect != stacks[0].expect for stack in stacks):
        raise InputError(
            "these stacks differ only in what they expect, so the node itself must be changed",
            "Add --apply to have the canary's hooks install each of them on it.",
        )
