"""Says why a kept result no longer holds.

The matrix shows what has been redefined. What a node loads is known from later results and, for
the host that this runs on, from the host itself. No other node is asked.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache

from perfgate.judge.checks import applies
from perfgate.ledger import definitions
from perfgate.ledger.folder import Ledger
from perfgate.ledger.loads import digest_on_disk
from perfgate.model.plan import Expect, Plan, Sku, Stack
from perfgate.model.record import Loaded, PairResult
from perfgate.model.units import some
from perfgate.node.probes.host import host_name

_CLOCK_ERROR = timedelta(hours=1)


@dataclass(frozen=True)
class _Sighting:
    at: datetime
    node: str
    loaded: Loaded


class Present:
    """The matrix and the nodes as they are now, as far as that is known."""

    def __init__(self, plan: Plan, ledger: Ledger, now: datetime) -> None:
        self._plan, self._now = plan, now
        self._host, self._on_disk = host_name(), cache(digest_on_disk)
        self._stacks = {name: definitions.stack_definition(plan, name) for name in plan.stacks}
        self._files = cache(lambda name: definitions.package_files(plan.stacks[name]))
        self._suite = cache(lambda name: definitions.suite_definition(plan, plan.skus[name]))
        self._waivers = [(definitions.waiver_definition(one), one) for one in plan.policy.waivers]
        # Each holds the newest sighting. None in place of a node stands for any of a SKU's.
        self._of_node: dict[str, _Sighting] = {}
        self._of_sku: dict[str, _Sighting] = {}
        self._of_stack: dict[tuple[str, str, str | None], _Sighting] = {}
        for entry in ledger.entries:
            if (at := entry.record.started) <= now + _CLOCK_ERROR:
                for pair in entry.record.pairs:
                    baseline = pair.baseline, pair.baseline_definition
                    self._see(at, pair.sku, *baseline, pair.baseline_loaded)
                    self._see(at, pair.sku, pair.stack, pair.definition, pair.loaded)

    def _see(
        self,
        at: datetime,
        sku: str,
        name: str | None,
        definition: str | None,
        nodes: dict[str, Loaded],
    ) -> None:
        stack = self._plan.stacks.get(name or "")
        for node, loaded in nodes.items():
            seen = _Sighting(at, node, loaded)
            if not (stack and stack.expect.kernel):  # Such a stack brings a kernel of its own.
                self._of_node[node] = self._of_sku[sku] = seen
            if stack and definition == self._stacks[stack.name]:
                self._of_stack[sku, stack.name, node] = self._of_stack[sku, stack.name, None] = seen

    def is_as_defined(self, pair: PairResult) -> bool:
        """Whether the result is of the stack that has its name now."""
        return pair.stack in self._stacks and pair.definition == self._stacks[pair.stack]

    def waived_until(self, pair: PairResult) -> date | None:
        ends = [self._end_of(pair.sku, digest) for digest in pair.waivers]
        return min(filter(None, ends), default=None)

    def why_stale(self, pair: PairResult, at: datetime) -> tuple[str, ...]:
        return tuple(self._reasons(pair, at))

    def _reasons(self, pair: PairResult, at: datetime) -> Iterator[str]:
        sku, stack = self._plan.skus.get(pair.sku), self._plan.stacks.get(pair.stack)
        if not sku or not stack:
            yield f"the matrix no longer has the {'stack' if sku else 'SKU'}"
            return
        if at > self._now + _CLOCK_ERROR:
            yield "it is dated in the future, so a clock was wrong"
        if not self.is_as_defined(pair):
            yield "the stack's definition has changed"
        elif self._files(stack.name) not in (None, pair.package_files):
            yield "the stack's package files have changed"
        elif change := next(self._other_loads(sku, stack, pair, at), None):
            yield change
        if pair.baseline != pair.stack and pair.baseline_definition not in (
            None,
            self._stacks.get(pair.baseline or "", pair.baseline_definition),
        ):
            yield f"the definition of its baseline, {pair.baseline}, has changed"
        if not stack.expect.kernel and (change := next(self._kernels(sku, stack, pair, at), None)):
            yield change
        if pair.suite != self._suite(sku.name):
            yield "the SKU's suite, tolerances or device have changed"
        if pair.outcome.is_good:
            yield from dict.fromkeys(self._lapsed_waivers(pair))

    def _other_loads(self, sku: Sku, stack: Stack, pair: PairResult, at: datetime) -> Iterator[str]:
        # A pinned stack is one release, whichever the node happens to have installed today.
        follows_host = stack.expect == Expect() or stack.icd
        for node, then in pair.loaded.items():
            own, any_ = (self._of_stack.get((sku.name, stack.name, key)) for key in (node, None))
            if seen := _later(at, sku, own, any_):
                now = seen.loaded
                changed = [k for k, v in then.libraries.items() if now.libraries.get(k, v) != v]
                if now.driver != then.driver:
                    yield f"the stack has since loaded driver {now.driver}, and not {then.driver}"
                elif changed:
                    yield f"the stack has since loaded another {some(changed, 2)}"
                elif seen.node == node and now.system != then.system:
                    yield f"a kernel module or the firmware of {node} has changed"
            if node == self._host and follows_host:
                for path, digest in then.on_disk.items():
                    if self._on_disk(path) != digest:
                        yield f"{path} has changed or is gone"

    def _kernels(self, sku: Sku, stack: Stack, pair: PairResult, at: datetime) -> Iterator[str]:
        for node, then in pair.loaded.items():
            seen = _later(at, sku, self._of_node.get(node), self._of_sku.get(sku.name))
            kernels = [(seen.node, seen.loaded.kernel)] if seen else []
            if node == self._host and not stack.launcher:  # A launcher may start a virtual machine.
                kernels.insert(0, (node, os.uname().release))
            for where, kernel in kernels:
                if kernel != then.kernel:
                    yield f"the OS kernel went from {then.kernel} to {kernel} on {where}"

    def _end_of(self, sku: str, digest: str) -> date | None:
        ends = [w.expires for own, w in self._waivers if own == digest and applies(w, sku, None)]
        return max(ends, default=None)

    def _lapsed_waivers(self, pair: PairResult) -> Iterator[str]:
        for digest in pair.waivers:
            if not (end := self._end_of(pair.sku, digest)):
                yield "its waiver has been changed or removed"
            elif end < self._now.astimezone(UTC).date():
                yield f"its waiver ended on {end}"


def _later(
    at: datetime, sku: Sku, of_node: _Sighting | None, of_any: _Sighting | None
) -> _Sighting | None:
    """CI runners change their names, so any host stands for a SKU that names no nodes."""
    if of_node and of_node.at > at:
        return of_node
    return of_any if of_any and of_any.at > at and not (sku.nodes or sku.query) else None
