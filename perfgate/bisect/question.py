"""From flags and the last gate to the stacks, the benchmarks and the node of a bisect."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from perfgate.bisect.bisection import Asked
from perfgate.bisect.symptoms import symptoms_of
from perfgate.fleet.change import known_good_stack
from perfgate.fleet.hooks import require_hooks
from perfgate.measure.benchmarks import is_named, select
from perfgate.measure.selection import Selection, selection_of
from perfgate.measure.stacks.installers import package_of
from perfgate.measure.stacks.releases import as_version, releases
from perfgate.model.errors import InputError, Place
from perfgate.model.findings import Code, Trait
from perfgate.model.plan import Expect, Plan, Stack
from perfgate.model.units import some
from perfgate.model.verdict import Verdict
from perfgate.node.benchmarks.catalog import ANY_DEVICE, built_in
from perfgate.progress import Progress
from perfgate.store import documents
from perfgate.store.reports import BASELINE, CANDIDATE, VERDICT
from perfgate.store.results import load_run

_HOW = "Give --stacks A,B,C, or --package NAME --good VERSION --bad VERSION."


@dataclass(frozen=True)
class Flags:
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


@dataclass(frozen=True)
class _RedGate:
    sku: str
    node: str | None
    benchmarks: tuple[str, ...]
    stacks: tuple[str | None, ...]
    fault: Code | None  # one that may spare some processes


def _red_gate(folder: Path, plan: Plan, skus: Sequence[str]) -> _RedGate | None:
    """The worst of this matrix's SKUs in that report."""
    if not (folder / VERDICT).exists():
        return None
    symptoms = symptoms_of(documents.load(Verdict, folder / VERDICT))
    symptoms = [symptom for symptom in symptoms if symptom.target.sku in (skus or plan.skus)]
    if not symptoms:
        return None
    sku, node = symptoms[0].target.sku, symptoms[0].target.node

    def stack_in(file: Path) -> str | None:
        sides = load_run(file).measurements if file.exists() else ()
        return next((m.stack.name for m in sides if m.stack and m.target.sku == sku), None)

    stacks = tuple(stack_in(folder / file) for file in (BASELINE, CANDIDATE))
    names = dict.fromkeys(s.benchmark for s in symptoms if s.benchmark and s.target.sku == sku)
    known = [*built_in(ANY_DEVICE), *plan.benchmarks]
    # Another matrix's gate may have left it there.
    if stacks[1] not in plan.stacks or not all(any(is_named(b, n) for b in known) for n in names):
        return None
    code = symptoms[0].code
    fault = code if code and code.has(Trait.INTERMITTENT) else None
    return _RedGate(str(sku), node, tuple(names), stacks, fault)


def question(plan: Plan, flags: Flags, gate: Path, progress: Progress) -> tuple[Selection, Asked]:
    """The scope's plan has the stacks."""
    red = _red_gate(gate, plan, flags.skus)
    skus, globs = flags.skus or ([red.sku] if red else []), flags.globs
    if red and red.benchmarks and not globs:
        globs = red.benchmarks
        progress.note(f"the gate in {gate} failed on {some(globs)}")
    selection = selection_of(plan, skus, globs, flags.nodes, flags.here)
    if len(selection.skus) != 1:
        said = "; ".join(f"{sku}: {why}" for sku, why in selection.left_out.items())
        problem = (
            f"a bisect is of one SKU, and {len(selection.skus) or f'none ({said})'} apply here"
        )
        raise InputError(problem, "Choose one with --sku.", Place(str(plan.path)))
    (sku,) = selection.skus
    nodes = selection.nodes.get(sku.name, ())
    node = red.node if red and red.node in nodes else next(iter(nodes), None)
    named = zip(red.stacks if red else (None, None), (sku.baseline, sku.candidate), strict=True)
    ends = [plan.stacks.get(gated or own or "") for gated, own in named]
    stacks, fix = _stacks(plan, flags, ends, progress)
    _check_way(plan, stacks, flags.apply)
    if flags.apply:
        known_good_stack(plan, sku)  # Refuses now, while the last bisect's report is still there.
    basis = [replace(stack, place=None) for stack in stacks], plan.policy.with_each(budget=1)
    works = [(b.name, b.identity) for b in select(plan, sku, globs)], sku.device
    asked = Asked(
        *(sku.name, node, tuple(stack.name for stack in stacks), tuple(globs)),
        *(fix, flags.sweep, flags.apply, hashlib.sha256(repr((basis, works)).encode()).hexdigest()),
        gate_saw=red.fault if red else None,
    )
    own = {stack.name: replace(stack, may_be_twin=not flags.apply) for stack in stacks}
    plan = replace(plan, stacks=plan.stacks | own)
    return replace(
        selection, plan=plan, left_out={}, nodes={sku.name: (node,)} if node else {}
    ), asked


def _stacks(
    plan: Plan, flags: Flags, ends: Sequence[Stack | None], progress: Progress
) -> tuple[list[Stack], bool]:
    """From the good end to the bad one, and whether that is backward in time."""
    if flags.stacks:
        if flags.packages or flags.good or flags.bad:
            raise InputError("--stacks does not go with --package, --good or --bad", _HOW)
        if len(set(flags.stacks)) < max(len(flags.stacks), 2):
            raise InputError(
                "--stacks takes two or more different stacks", "List them oldest first."
            )
        stacks = [plan.stack(name) for name in flags.stacks]
        return stacks[::-1] if flags.fix else stacks, flags.fix
    pinned = [_pinned(stack) if stack else {} for stack in ends]
    moved = [name for name, version in pinned[0].items() if pinned[1].get(name, version) != version]
    packages = [canonicalize_name(one.removeprefix("conda:")) for one in flags.packages] or moved
    if not packages and (flags.good or flags.bad):
        packages = list(pinned[1])[:1]
    if not packages:
        if not (ends[0] and ends[1]) or ends[0] == ends[1]:
            raise InputError("there is nothing to bisect between", _HOW)
        return [ends[0], ends[1]], False
    good, bad = (
        given or own.get(packages[0])
        for given, own in zip((flags.good, flags.bad), pinned, strict=True)
    )
    if not good or not bad or as_version(good) == as_version(bad):
        raise InputError(f"{packages[0]} needs two versions to bisect between", _HOW)
    fix = as_version(good) > as_version(bad)
    if flags.fix and not fix:
        raise InputError("a fix comes after the fault", "Give the later version as --good.")
    like = _template(plan, ends, packages, any(p.startswith("conda:") for p in flags.packages))
    oldest, newest = sorted((good, bad), key=as_version)
    versions = releases(like, packages[0], oldest, newest, progress)
    progress.note(
        f"{packages[0]} has {len(versions)} releases from {versions[0]} to {versions[-1]}"
    )
    stacks = [_at_release(like, packages, version) for version in versions]
    return stacks[::-1] if fix else stacks, fix


def _pinned(stack: Stack) -> dict[str, str]:
    pins = (re.fullmatch(r"[^=<>!~]+==?\s*(\d[\w.]*)", one) for one in stack.pip or stack.conda)
    return {name: pin[1] for pin in pins if pin and (name := package_of(pin[0]))}


def _template(
    plan: Plan, ends: Sequence[Stack | None], packages: Sequence[str], from_conda: bool
) -> Stack:
    """A stack that has the package lends its settings and its other packages to each release."""
    for stack in (*reversed(ends), *plan.stacks.values()):
        fits = stack and (stack.conda or not from_conda)
        if stack and fits and packages[0] in map(package_of, stack.pip or stack.conda):
            return stack
    return Stack("", conda=(packages[0],)) if from_conda else Stack("", pip=(packages[0],))


def _at_release(like: Stack, packages: Sequence[str], version: str) -> Stack:
    others = [one for one in like.pip or like.conda if package_of(one) not in packages]
    wanted = (*(f"{package}=={version}" for package in packages), *others)
    stack = replace(like, name=version, expect=Expect(), place=None)
    return replace(stack, conda=wanted) if like.conda else replace(stack, pip=wanted)


def _check_way(plan: Plan, stacks: Sequence[Stack], apply: bool) -> None:
    if apply:
        require_hooks(plan, "apply", "rollback")
        for stack in (stack for stack in stacks if stack.expect == Expect()):
            problem = f"stack '{stack.name}' expects nothing, so no step could prove it loaded"
            raise InputError(problem, "Give it an `expect`, such as its driver.", stack.place)
    elif len({repr(replace(s, name="", expect=Expect(), place=None)) for s in stacks}) == 1 and any(
        stack.expect != stacks[0].expect for stack in stacks
    ):
        raise InputError(
            "these stacks differ only in what they expect, so the node itself must be changed",
            "Add --apply to have the canary's hooks install each of them on it.",
        )
