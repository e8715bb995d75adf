"""A selection is the part of a plan that runs, and where. It is checked before any measuring."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Literal

from perfgate.matrix.admission import admit
from perfgate.matrix.hosts import Host, expand_nodes, why_left_out
from perfgate.matrix.load import load_plan
from perfgate.measure.benchmarks import check_names, is_named, select
from perfgate.measure.stacks import cache
from perfgate.measure.stacks.images.container import fetch
from perfgate.measure.stacks.images.digests import stamp_of
from perfgate.measure.stacks.packages.sources import identity_of
from perfgate.measure.team import Team
from perfgate.model.benchmark import Benchmark, split_globs
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.fleet import NODE_NAME
from perfgate.model.plan import Plan, Sku, Stack
from perfgate.node.benchmarks.catalog import FILLING_SUITE, LATER_NAMES
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress
from perfgate.scrubber.digests import Definition
from perfgate.scrubber.text import hide_output
from perfgate.store.versions import text_in_version_1
from perfgate.transport.base import Transport

Role = Literal["baseline", "candidate"]


@dataclass(frozen=True)
class Selection:
    """The SKUs, nodes and benchmarks that the flags have chosen from a plan."""

    plan: Plan
    skus: tuple[Sku, ...]
    globs: tuple[str, ...]
    left_out: dict[str, str]  # These SKUs do not apply, each with the reason.
    nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Other SKUs run on this host.
    transport: Transport | None = None
    resources: dict[str, int] = field(default_factory=dict)  # A scheduler gave these to an agent.
    most_devices: int | None = None  # Only so many of a SKU's devices are measured.
    has_several_pairs: bool = False  # An error then breaks only its own job, and the rest go on.
    named_skus: tuple[str, ...] = ()  # --sku asked for these, so no `when` may leave one out.
    named_nodes: tuple[str, ...] = ()  # The same holds for these, of --node.
    # A job over several nodes takes its partners from these, also once `nodes` is narrowed.
    all_nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    span: int | None = None  # Only the benchmarks that span so many nodes are measured.
    team: Team | None = None  # An agent runs those with this team.
    _benchmarks: dict[str, list[Benchmark]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def benchmarks_of(self, sku: str) -> list[Benchmark]:
        """Returns what the matrix and -k ask of a SKU. Measuring and the audit both go by it."""
        if sku not in self._benchmarks:
            self._benchmarks[sku] = select(self.plan, self.plan.skus[sku], self.globs)
        return [b for b in self._benchmarks[sku] if self.span in (None, b.nodes)]


def this_host() -> Host:
    return Host(host_name(), platform.system().lower(), platform.machine())


def read_plan(path: Path) -> Plan:
    plan = load_plan(path)
    check_names(plan)
    return plan


def named_skus(plan: Plan, names: Sequence[str]) -> list[Sku]:
    """Returns the SKUs with these names, or all SKUs if no name is given."""
    for name in names:
        if name not in plan.skus:
            raise InputError(
                f"no SKU is named '{name}'", suggest(name, plan.skus), Place(str(plan.path))
            )
    return [sku for sku in plan.skus.values() if not names or sku.name in names]


def places_of(
    plan: Plan, sku_names: Sequence[str], only_nodes: Sequence[str], here: bool
) -> Selection:
    """Decides where each SKU runs. With a fleet, and unless `here`, that is on its nodes."""
    host, asked = this_host(), named_skus(plan, sku_names)
    transport = None if here else _transport(plan)
    if only_nodes and not transport:
        remedy = "Add `fleet: {transport: ssh}` to the matrix, and leave out --here."
        raise InputError("--node needs a transport", remedy, Place(str(plan.path)))
    nodes = _nodes(transport, asked, only_nodes) if transport else {}
    left_out = {}
    for sku in asked:
        if sku.name in nodes:
            continue
        if only_nodes:
            left_out[sku.name] = "--node names none of its nodes"
        elif why := why_left_out(sku, host):
            is_remote = sku.nodes and not plan.fleet and not here
            left_out[sku.name] = f"{why}, and the matrix has no `fleet`" if is_remote else why
    skus = tuple(sku for sku in asked if sku.name not in left_out)
    if host.os != "linux" and len(nodes) < max(len(skus), 1):
        raise InputError(
            f"perfgate measures on Linux only, and this is {platform.system()}",
            "Run it on the node under test, or give it a `fleet`. `perfgate compare` works here.",
        )
    chosen = Selection(plan, skus, (), left_out, nodes, transport, all_nodes=nodes)
    only = tuple(named_nodes("--node", only_nodes))
    return replace(chosen, named_skus=tuple(sku_names), named_nodes=only)


def selection_of(
    plan: Plan,
    sku_names: Sequence[str] = (),
    globs: Sequence[str] = (),
    only_nodes: Sequence[str] = (),
    here: bool = False,
) -> Selection:
    """Decides what runs where, and refuses a plan in which something could never be measured."""
    chosen = {}
    for sku in named_skus(plan, sku_names):
        chosen[sku.name] = select(plan, sku, globs)
        admit(sku, chosen[sku.name])
    selection = places_of(plan, sku_names, only_nodes, here)
    idle = [sku for sku in selection.skus if not chosen[sku.name]]
    if idle and (not globs or len(idle) == len(selection.skus)):
        remedy = "Give it `suites`, or add `benchmarks` of your own."
        remedy = "Check what -k picks and leaves out." if globs else remedy
        raise InputError(f"SKU '{idle[0].name}' has no benchmark to run", remedy, idle[0].place)
    selection = replace(
        selection,
        skus=tuple(sku for sku in selection.skus if sku not in idle),
        left_out=selection.left_out | {sku.name: "-k names none of its benchmarks" for sku in idle},
        nodes={
            name: of_sku for name, of_sku in selection.nodes.items() if plan.skus[name] not in idle
        },
    )
    for name in sku_names:
        if why := selection.left_out.get(name):
            remedy = "Leave that --sku out, or run this where the SKU applies."
            raise InputError(f"SKU '{name}' cannot run: {why}", remedy, plan.skus[name].place)
    if not globs:
        _refuse_idle_limits(plan)
    return replace(selection, globs=tuple(globs))


def with_full_memory(selection: Selection) -> Selection:
    """Adds the benchmark that fills the device to the default suite. It takes an idle node."""
    if split_globs(selection.globs)[0]:
        return selection
    skus = {
        name: replace(sku, suites=(*sku.suites, FILLING_SUITE)) if "default" in sku.suites else sku
        for name, sku in selection.plan.skus.items()
    }
    return _with_skus(selection, skus)


def with_editions(
    selection: Selection, editions: Mapping[str, int], *, omits_later: bool = False
) -> Selection:
    """Gives these SKUs the sizes of the edition of the catalog that their earlier runs have."""
    skus = {
        name: replace(sku, edition=editions.get(name), omits_later=omits_later)
        for name, sku in selection.plan.skus.items()
    }
    return _with_skus(selection, skus)


def _with_skus(selection: Selection, skus: dict[str, Sku]) -> Selection:
    chosen = tuple(skus[sku.name] for sku in selection.skus)
    return replace(selection, plan=replace(selection.plan, skus=skus), skus=chosen)


def _transport(plan: Plan) -> Transport | None:
    if plan.fleet is None:
        return None
    known, name = entry_points(group="perfgate.transports"), plan.fleet.transport
    if name not in known.names:
        problem = f"there is no transport '{name}'"
        raise InputError(problem, suggest(name, sorted(known.names)), Place(str(plan.path)))
    transport: Transport = known[name].load()(plan.fleet, plan.path.parent.resolve())
    return transport


def named_nodes(flag: str, patterns: Sequence[str]) -> list[str]:
    try:
        return expand_nodes(*patterns)
    except ValueError as error:
        raise InputError(f"{flag}: {error}", f"Write it as in {flag} 'gpu[01-04]'.") from None


def _nodes(
    transport: Transport, skus: Sequence[Sku], patterns: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    only = dict.fromkeys(named_nodes("--node", patterns))
    found = {}
    for sku in skus:
        nodes = list(sku.nodes) or (transport.nodes(sku) if sku.query else list(only))
        if sku.query and not (nodes and all(map(NODE_NAME.fullmatch, nodes))):
            problem = f"the scheduler lists no usable node names for SKU '{sku.name}'"
            raise InputError(problem, "Check its `partition`, `feature` or `label`.", sku.place)
        if chosen := tuple(dict.fromkeys(node for node in nodes if not only or node in only)):
            found[sku.name] = chosen
    known = {node for nodes in found.values() for node in nodes}
    if strangers := [node for node in only if node not in known]:
        raise InputError(f"--node: no SKU has '{strangers[0]}'", "Add it to a SKU's `nodes`.")
    return found


def _refuse_idle_limits(plan: Plan) -> None:
    """Refuses a limit on a benchmark that no SKU runs, which would look as if it were kept."""
    wanted, applied = set(), set()
    for sku in plan.skus.values():
        benchmarks = select(plan, sku)
        globs = {rule.benchmark for rule in plan.policy.of(sku.name).overrides if rule.limits}
        wanted |= globs
        applied |= {glob for glob in globs if any(is_named(b, glob) for b in benchmarks)}
    for glob, place in plan.benchmark_globs:
        if glob in wanted - applied:
            remedy = "Add its suite to a SKU's `suites`, or remove the limit."
            raise InputError(f"'{glob}' has a limit, and no SKU runs it", remedy, place)


def stack_names(sku: Sku, role: Role, chosen: tuple[str, ...], flag: str) -> tuple[str, ...]:
    """Returns the stacks that `flag` has chosen for this role, or else those of the SKU."""
    stated = sku.candidates if role == "candidate" else tuple(filter(None, [sku.baseline]))
    if not (names := chosen or stated):
        raise InputError(
            f"SKU '{sku.name}' has no `{role}`", f"Add one, or pass {flag}.", sku.place
        )
    return names


def only_stack(sku: Sku, role: Role, chosen: tuple[str, ...], flag: str) -> str:
    """Returns that stack for a command that works on one at a time, and refuses several."""
    first, *others = names = stack_names(sku, role, chosen, flag)
    if others:
        raise InputError(
            f"SKU '{sku.name}' has {len(names)} {role}s ({', '.join(names)}), "
            "and this command works on one at a time",
            f"Choose one, as in {flag} {first}. A plain `perfgate gate` takes them all.",
            None if chosen else sku.place,
        )
    return first


def stack_name(sku: Sku, role: Role, chosen: str | None, flag: str) -> str:
    """Returns the stack that a flag of one value names, or else the SKU's only one in this role."""
    return chosen or only_stack(sku, role, (), flag)


def install(stacks: Sequence[Stack], progress: Progress) -> None:
    """Installs all stacks first, so that one which fails does not waste earlier measurements."""
    for stack in stacks:
        with cache.use(stack, progress):
            fetch(stack, progress)


def definition_of(
    plan: Plan, sku: Sku, stacks: Sequence[Stack], globs: Sequence[str]
) -> Definition:
    """Returns the digest by which a journal is known. If it changes, no half-done job resumes."""
    settings = [replace(stack, place=None) for stack in stacks], plan.policy.with_each(budget=1)
    # Built-in benchmarks that came later stay out too, or an upgrade of perfgate would end the job.
    chosen = [
        benchmark
        for benchmark in select(plan, replace(sku, edition=1), globs, edition=1)
        if benchmark.name not in LATER_NAMES
    ]
    later = identity_of(stacks) + stamp_of(stacks) + (sku.device.pci_id or "")

    def text_of(benchmarks: Iterable[Benchmark]) -> str:
        work = [(benchmark.name, benchmark.identity) for benchmark in benchmarks], sku.device
        return text_in_version_1((settings, work)) + later

    hidden = (replace(benchmark.without_secrets(), digests={}) for benchmark in chosen)
    return Definition.of(text_of(chosen), hide_output(text_of(hidden)))
