"""Chooses the benchmarks that a SKU runs, with its own variants and build options."""

import math
from collections.abc import Sequence
from dataclasses import replace

from perfgate.model.benchmark import Benchmark, Variant, matches, split_globs
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.fingerprint import TORCH, Device
from perfgate.model.plan import Plan, Sku
from perfgate.model.workloads import WorkTrait
from perfgate.node.benchmarks.ai_catalog import (
    AI_SUITES,
    ai_benchmarks,
    fabric_benchmarks,
    sized_collective,
)
from perfgate.node.benchmarks.catalog import (
    ANY_DEVICE,
    ANY_ROOM,
    DEFAULT_SUITE,
    EDITION,
    FILLING_SUITE,
    LATER_NAMES,
    SETTLED,
    SUITE_PREFIXES,
    built_in,
)
from perfgate.node.probes.memory import Room
from perfgate.node.sources import for_any_api


def shipped_with(
    plan: Plan, device: Device = ANY_DEVICE, room: Room = ANY_ROOM, edition: int = EDITION
) -> list[Benchmark]:
    """Returns the built-in benchmarks. A matrix without torch may use torch's names for its own."""
    has_torch = any(stack.backend == TORCH for stack in plan.stacks.values())
    taken = set() if has_torch else {b.name.partition("/")[0] for b in plan.benchmarks}
    of_torch = [*ai_benchmarks(device), *fabric_benchmarks(device)]
    of_torch = [benchmark for benchmark in of_torch if benchmark.name not in taken]
    return [*built_in(device, room, edition), *of_torch]


def _runs_on_torch(plan: Plan, sku: Sku) -> bool:
    """Tells whether all stacks that the SKU names are torch's, or else all of the matrix's."""
    named = [plan.stacks[name] for name in (sku.baseline, *sku.candidates) if name in plan.stacks]
    return {stack.backend for stack in named or plan.stacks.values()} == {TORCH}


def _in_suite(benchmark: Benchmark, suite: str, edition: int, on_torch: bool) -> bool:
    is_general = suite in ("default", "full", FILLING_SUITE)  # These fit themselves to a backend.
    if TORCH in benchmark.needs:
        return (on_torch or not is_general) and matches(benchmark.name, *AI_SUITES.get(suite, ()))
    if on_torch and is_general and "kernels" in benchmark.needs:
        return False
    if suite == "default":
        return benchmark.name in DEFAULT_SUITE and benchmark.edition <= edition
    if suite == "full":
        return not _in_suite(benchmark, "soak", edition, on_torch)
    return benchmark.name.startswith(SUITE_PREFIXES.get(suite, ()))


def is_named(benchmark: Benchmark, glob: str) -> bool:
    """Tells whether a glob names the benchmark, or may name a number that its program gives."""
    program, slash, _ = glob.partition("/")
    below = benchmark.is_program and bool(slash) and matches(benchmark.name, program)
    return below or matches(benchmark.name, glob)


def _is_left_out(benchmark: Benchmark, unwanted: Sequence[str]) -> bool:
    """Tells whether the globs name the benchmark, or every number that its program gives."""
    if not benchmark.is_program:
        return matches(benchmark.name, *unwanted)
    read = benchmark.params["read"]
    labels = ["*"] if read == "results" else read or ["wall-time", "peak-memory"]
    names = [f"{benchmark.name}/{label}" for label in labels]
    return matches(benchmark.name, *unwanted) or all(matches(name, *unwanted) for name in names)


def select(
    plan: Plan,
    sku: Sku,
    globs: Sequence[str] = (),
    device: Device = ANY_DEVICE,
    room: Room = ANY_ROOM,
    edition: int = EDITION,
) -> list[Benchmark]:
    """Returns the SKU's benchmarks, sized for the device and for the host's memory.

    A glob picks from the SKU's suites or, if nothing there matches, from all benchmarks.
    A `!GLOB` then leaves some out.
    The default suite is as that `edition` of the catalog had it.
    """
    shipped = shipped_with(plan, device, room, sku.edition or EDITION)
    later = set()
    if sku.edition and sku.omits_later:
        edition = sku.edition
        later = {b.name for b in shipped if b.edition > edition} & LATER_NAMES
    on_torch = _runs_on_torch(plan, sku)
    own = [
        sized_collective(b, device) if b.has(WorkTrait.COLLECTIVE) else b for b in plan.benchmarks
    ]
    known = [*shipped, *own]
    names = [benchmark.name for benchmark in known]
    for name, variant in sku.variants.items():
        if not any(matches(known_name, name) for known_name in names):
            raise InputError(f"no benchmark is named '{name}'", suggest(name, names), variant.place)

    of_sku = [
        b.name for b in shipped if any(_in_suite(b, s, edition, on_torch) for s in sku.suites)
    ]
    of_sku += [b.name for b in plan.benchmarks if matches(b.name, *sku.benchmarks)]
    wanted, unwanted = split_globs(globs)
    for glob in (*wanted, *unwanted):
        if not any(is_named(benchmark, glob) for benchmark in known):
            raise InputError(f"-k '{glob}' matches no benchmark", _glob_remedy(glob, names))
    chosen = set() if wanted else set(of_sku)
    for glob in wanted:
        named = [benchmark.name for benchmark in known if is_named(benchmark, glob)]
        chosen.update([name for name in named if name in of_sku] or named)
    chosen -= later | {b.name for b in known if _is_left_out(b, unwanted)}
    chosen -= {b.name for b in plan.benchmarks if b.name not in of_sku}
    # In a duel both sides hold their buffers at once.
    half = 0.45 * device.limits.get("global_mem_size", math.inf)
    seconds = {"seconds": plan.policy.of(sku.name).sustain}
    known = [
        replace(b, params=b.params | seconds) if b.has(WorkTrait.SUSTAINED) else b for b in known
    ]
    return [
        replace(
            _adapted(benchmark, sku, device),
            alone=benchmark.alone or benchmark.working_set > half,
            raw_tail=(sku.edition or EDITION) < SETTLED,
        )
        for benchmark in known
        if benchmark.name in chosen and (sku.has_device or benchmark.is_program)
    ]


def select_earlier(
    plan: Plan, sku: Sku, globs: Sequence[str], device: Device, room: Room
) -> list[Benchmark]:
    """Returns the SKU's benchmarks as the earlier revision has them. There may be none."""
    assert plan.earlier
    theirs = plan.earlier.skus.get(sku.name, sku)
    then = replace(plan, benchmarks=plan.earlier.benchmarks)
    known = [*shipped_with(then, device, room), *then.benchmarks]
    variants = {k: v for k, v in theirs.variants.items() if any(is_named(b, k) for b in known)}
    usable = [glob for glob in globs if any(is_named(b, glob.removeprefix("!")) for b in known)]
    if split_globs(globs)[0] and not split_globs(usable)[0]:
        return []
    sku = replace(sku, options=theirs.options, variants=variants)
    return select(then, sku, usable, device, room)


def check_names(plan: Plan) -> None:
    """Refuses a clash with a built-in name, and a rule or waiver that matches no benchmark."""
    ours = shipped_with(plan)
    shipped = [benchmark.name for benchmark in ours]
    for benchmark in plan.benchmarks:
        if benchmark.name.partition("/")[0] in shipped:
            raise InputError(
                f"'{benchmark.name}' is the name of a built-in benchmark",
                "Rename yours, or change the built-in one under the SKU's `variants`.",
                Place(str(plan.path)),
            )
    known = [*ours, *plan.benchmarks]
    names = [benchmark.name for benchmark in known]
    for glob, place in plan.benchmark_globs:
        if not any(is_named(benchmark, glob) for benchmark in known):
            raise InputError(f"'{glob}' matches no benchmark", _glob_remedy(glob, names), place)


def _glob_remedy(glob: str, names: Sequence[str]) -> str:
    if any(glob in name for name in names):
        return f"It must match a whole name: try '*{glob}*'."
    return suggest(glob, names)


def _variants(benchmark: Benchmark, sku: Sku, device: Device) -> list[Variant]:
    """Returns the benchmark's first variant that the device can run, and then the SKU's own."""
    offered = benchmark.own.variants if benchmark.own else ()
    able = [variant for variant in offered if set(variant.requires) <= set(device.extensions)]
    return able[:1] + [
        variant for name, variant in sku.variants.items() if matches(benchmark.name, name)
    ]


def _adapted(benchmark: Benchmark, sku: Sku, device: Device) -> Benchmark:
    if not benchmark.source:
        return benchmark
    params = dict(benchmark.params)
    options = [benchmark.options, sku.options]
    for variant in _variants(benchmark, sku, device):
        if variant.source:
            benchmark = replace(benchmark, source=variant.source, sources={})
        options.append(variant.options or "")
        if variant.kernel:
            params["kernel"] = variant.kernel
        if variant.local:
            params["local"] = list(variant.local)
    return for_any_api(replace(benchmark, params=params, options=" ".join(filter(None, options))))
