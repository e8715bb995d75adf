"""Says why a kept result no longer holds.

The matrix shows what has been redefined. What a node loads is known from later results and, for
the host that this runs on, from the host itself. No other node is asked.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache, partial
from pathlib import Path

from perfgate.judge.checks import applies
from perfgate.ledger import definitions, files
from perfgate.ledger.files import UNKNOWN, UNSETTLED, digest_on_disk
from perfgate.ledger.folder import Ledger
from perfgate.measure.stacks.images.container import digest_now
from perfgate.measure.stacks.packages.sources import local_paths, sha256_of
from perfgate.model.fingerprint import setup_changes
from perfgate.model.plan import STORED, Expect, Plan, Sku, Stack
from perfgate.model.record import Loaded, PairResult, Record
from perfgate.model.units import format_percent, some
from perfgate.node.probes.cards import serials
from perfgate.node.probes.host import host_name
from perfgate.scrubber.text import hide

CLOCK_ERROR = timedelta(hours=1)
_UNPINNED = Expect()


@dataclass(frozen=True)
class _Sighting:
    at: datetime
    node: str
    loaded: Loaded


class Present:
    """The matrix and the nodes as they are now, as far as that is known."""

    def __init__(self, plan: Plan, ledger: Ledger, now: datetime) -> None:
        self._plan, self.now = plan, now
        self._host, self._cards, self._on_disk = host_name(), serials(), cache(digest_on_disk)
        self._stacks = {name: definitions.stack_definition(plan, name) for name in plan.stacks}
        self._packages = cache(self._packages_now)
        self._held = cache(lambda name: digest_now(plan.stacks[name]))
        self._stored = cache(partial(files.stored_digests, plan))
        self._stored_paths = cache(partial(files.stored_paths, plan))
        self._suite = cache(lambda name: definitions.suite_definition(plan, plan.skus[name]))
        self._terms = cache(lambda name: definitions.terms_definition(plan, plan.skus[name]))
        self._waivers = [
            (definitions.waiver_definition(waiver), waiver) for waiver in plan.policy.waivers
        ]
        # Each holds the newest sighting, under the node's name and under each of its cards.
        # None in place of a node stands for any of a SKU's.
        self._of_node: dict[str, _Sighting] = {}
        self._of_sku: dict[str, _Sighting] = {}
        self._of_stack: dict[tuple[str, str, str | None], _Sighting] = {}
        self._installed: dict[tuple[str, int], str] = {}  # The keys are a stack and a package.
        self._listed: dict[tuple[str, str | None], tuple[str, ...]] = {}  # By SKU and query.
        for entry in ledger.entries:
            if entry.record.started <= now + CLOCK_ERROR:
                at = entry.record.order
                for pair in entry.record.pairs:
                    self._listed[pair.sku, pair.query] = pair.nodes
                    baseline = pair.baseline, pair.baseline_definition, pair.baseline_installed
                    self._see(at, pair.sku, *baseline, pair.baseline_loaded)
                    self._see(
                        at, pair.sku, pair.stack, pair.definition, pair.installed, pair.loaded
                    )

    def _see(
        self,
        at: datetime,
        sku: str,
        name: str | None,
        definition: str | None,
        installed: tuple[str, ...] | None,
        nodes: dict[str, Loaded],
    ) -> None:
        stack = self._plan.stacks.get(name or "")
        is_as_defined = stack and definition == self._stacks[stack.name]
        for position, digest in enumerate(installed or ()):
            if stack and is_as_defined and digest:
                self._installed[stack.name, position] = digest
        for node, loaded in nodes.items():
            seen = _Sighting(at, node, loaded)
            for key in (node, *loaded.cards):
                if not (stack and stack.expect.kernel):  # Such a stack brings a kernel of its own.
                    self._of_node[key] = self._of_sku[sku] = seen
                if stack and is_as_defined:
                    self._of_stack[sku, stack.name, key] = seen
                    self._of_stack[sku, stack.name, None] = seen

    def _is_here(self, node: str, loaded: Loaded) -> bool:
        return node == self._host or not self._cards.isdisjoint(loaded.cards)

    def nodes_of(self, sku: Sku) -> tuple[str, ...] | None:
        """Returns its nodes. A scheduler's are as the last command had them, or else unknown."""
        if sku.query:
            return self._listed.get((sku.name, definitions.digest_of(sku.query)))
        return sku.nodes

    def is_of_stack(self, pair: PairResult) -> bool:
        """Tells whether the result may be of the stack that has its name now."""
        if pair.stack not in self._stacks or pair.definition != self._stacks[pair.stack]:
            return False
        both = zip(pair.installed or (), self._packages(pair.stack), strict=False)
        return all(then in (now, UNKNOWN, UNSETTLED) or not now for then, now in both)

    def _packages_now(self, name: str) -> tuple[str, ...]:
        """Returns the packages' digests. A file not on this machine is as it was last installed."""
        states = enumerate(files.package_states(self._plan.stacks[name]))
        return tuple(
            state.digest or self._installed.get((name, position), UNKNOWN)
            for position, state in states
        )

    def waived_until(self, pair: PairResult) -> date | None:
        ends = [self._end_of(pair.sku, digest) for digest in pair.waivers]
        return min(filter(None, ends), default=None)

    def why_stale(self, pair: PairResult, record: Record) -> tuple[str, ...]:
        sku, stack = self._plan.skus.get(pair.sku), self._plan.stacks.get(pair.stack)
        if not sku or not stack:
            return (f"the matrix no longer has the {'stack' if sku else 'SKU'}",)
        reasons = [*self._changes(sku, stack, pair, record)]
        if pair.outcome.is_good:
            reasons += self._doubts_of_pass(sku, pair, record)
        return tuple(reasons)

    def _changes(self, sku: Sku, stack: Stack, pair: PairResult, record: Record) -> Iterator[str]:
        at = record.order
        if pair.definition != self._stacks[stack.name]:
            yield "the stack's definition has changed"
        elif self._has_other_packages(stack, pair.installed, pair, record):
            yield f"the stack's {'image has' if stack.image else 'package files have'} changed"
        elif change := next(self._other_loads(sku, stack, pair.loaded, at), None):
            yield change
        baseline = self._plan.stacks.get(pair.baseline or "")
        if baseline and baseline is not stack and pair.baseline_definition:
            if pair.baseline_definition != self._stacks[baseline.name]:
                yield f"the definition of its baseline, {baseline.name}, has changed"
            elif self._has_other_packages(baseline, pair.baseline_installed, pair, record):
                what, has = ("image", "has") if baseline.image else ("package files", "have")
                yield f"the {what} of its baseline, {baseline.name}, {has} changed"
        if not stack.expect.kernel and (change := next(self._kernels(sku, stack, pair, at), None)):
            yield change
        if pair.suite != self._suite(sku.name):
            yield "the SKU's suite, tolerances or device have changed"

    def _doubts_of_pass(self, sku: Sku, pair: PairResult, record: Record) -> Iterator[str]:
        """Gives the reasons that undo a pass, and leave a failure standing."""
        if record.started > self.now + CLOCK_ERROR:
            yield "it is dated in the future, so a clock was wrong"
        if pair.false_pass is None:
            yield "its verdict is lost, and with it the rate of false passes"
        elif pair.false_pass > self._plan.policy.false_pass:
            yield f"`false_pass` has been tightened from {format_percent(pair.false_pass)}"
        if pair.suite == self._suite(sku.name) and pair.terms not in (None, self._terms(sku.name)):
            yield "the SKU's `when`, the policy's noise or a benchmark's build or check has changed"
        baseline = self._plan.stacks.get(pair.baseline or "")
        if baseline and baseline.name != pair.stack:
            loads = self._other_loads(sku, baseline, pair.baseline_loaded, record.order)
            if change := next(loads, None):
                yield f"its baseline, {baseline.name}, is no longer the same: {change}"
        if pair.baseline == STORED and self._has_other_stored(pair, record):
            yield "the stored baseline has changed"
        yield from dict.fromkeys(self._lapsed_waivers(pair))

    def _has_other_packages(
        self, stack: Stack, installed: tuple[str, ...] | None, pair: PairResult, record: Record
    ) -> bool:
        if not (packages := self._packages(stack.name)):
            return False
        if installed is None:
            return _first_release_had_others(stack, pair, record)
        both = zip(installed, packages, strict=False)
        if pair.outcome.is_good:
            return any(then == UNSETTLED or now not in (then, UNKNOWN) for then, now in both)
        return any(then and now not in (then, UNKNOWN) for then, now in both)

    def _has_other_stored(self, pair: PairResult, record: Record) -> bool:
        """Tells whether the stored baselines have changed. A machine without any cannot tell."""
        if pair.stored is None:
            return _written_since(self._stored_paths(pair.sku), record.started)
        now = self._stored(pair.sku)
        shared = now.keys() & pair.stored.keys()
        # A file that is accepted again follows its card to a new host name.
        is_renamed = len(shared) < min(len(now), len(pair.stored))
        is_changed = any(now[name] != pair.stored[name] for name in shared)
        return is_renamed or is_changed if shared else bool(now)

    def _other_loads(
        self, sku: Sku, stack: Stack, loaded: dict[str, Loaded], at: datetime
    ) -> Iterator[str]:
        # A pinned stack is one release, whichever the node happens to have installed today.
        follows_host = stack.expect == _UNPINNED or stack.icd
        for node, then in loaded.items():
            keys = [(sku.name, stack.name, key) for key in (node, *then.cards)]
            of_stack = _newest(map(self._of_stack.get, keys))
            seen = _later(at, sku, of_stack, self._of_stack.get((sku.name, stack.name, None)))
            if seen and (now := seen.loaded) != then:
                changed = [k for k, v in then.libraries.items() if now.libraries.get(k, v) != v]
                if now.image != then.image:
                    yield "the stack has since run another image"
                elif now.driver != then.driver:
                    yield f"the stack has since loaded driver {now.driver}, and not {then.driver}"
                elif changed:
                    yield f"the stack has since loaded another {some(changed, 2)}"
                elif seen is of_stack and now.system != then.system:
                    yield f"a kernel module or the firmware of {node} has changed"
                elif seen is of_stack and (parts := setup_changes(then.setup, now.setup)):
                    names = [part.partition(".")[0] for part in parts]
                    yield f"the setup of {node} has changed ({some(names, 2)})"
            is_tag_here = stack.image and not stack.image_path and self._is_here(node, then)
            held = self._held(stack.name) if is_tag_here else None
            if held and then.image and not held.startswith(then.image):
                yield f"{hide(str(stack.image))} is another image now"
            if follows_host and self._is_here(node, then):
                for path, digest in then.on_disk.items():
                    if self._on_disk(path) != digest:
                        yield f"{path} has changed or is gone"

    def _kernels(self, sku: Sku, stack: Stack, pair: PairResult, at: datetime) -> Iterator[str]:
        for node, then in pair.loaded.items():
            of_node = _newest(map(self._of_node.get, (node, *then.cards)))
            seen = _later(at, sku, of_node, self._of_sku.get(sku.name))
            kernels = [(seen.node, seen.loaded.kernel)] if seen else []
            # A launcher may start a virtual machine.
            if not stack.launcher and self._is_here(node, then):
                kernels.insert(0, (node, os.uname().release))
            for where, kernel in kernels:
                if kernel != then.kernel:
                    yield f"the OS kernel went from {then.kernel} to {kernel} on {where}"

    def _end_of(self, sku: str, digest: str) -> date | None:
        ends = [
            w.expires for waived, w in self._waivers if waived == digest and applies(w, sku, None)
        ]
        return max(ends, default=None)

    def _lapsed_waivers(self, pair: PairResult) -> Iterator[str]:
        for digest in pair.waivers:
            if not (end := self._end_of(pair.sku, digest)):
                yield "its waiver has been changed or removed"
            elif end < self.now.astimezone(UTC).date():
                yield f"its waiver ended on {end}"


def _first_release_had_others(stack: Stack, pair: PairResult, record: Record) -> bool:
    """Tells whether the first release's digest of the candidate's files is of other files."""
    local = [path for path in files.package_paths(stack) if path]
    if pair.outcome.is_good and _written_since(local, record.started):
        return True
    if stack.name != pair.stack or not local or not all(map(_is_readable, local)):
        return False
    as_written = local_paths(stack.files) + [Path(n) for n in stack.pip if n.startswith("/")]
    return pair.package_files != definitions.digest_of(list(map(sha256_of, as_written)))


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


def _written_since(paths: Iterable[Path], then: datetime) -> bool:
    return any(path.stat().st_mtime > then.timestamp() for path in filter(os.path.exists, paths))


def _newest(sightings: Iterable[_Sighting | None]) -> _Sighting | None:
    return max(filter(None, sightings), key=lambda seen: seen.at, default=None)


def _later(
    at: datetime, sku: Sku, of_node: _Sighting | None, of_any: _Sighting | None
) -> _Sighting | None:
    """Returns a sighting after this time. Any host stands for a SKU that names no nodes."""
    if of_node and of_node.at > at:
        return of_node
    return of_any if of_any and of_any.at > at and not (sku.nodes or sku.query) else None
