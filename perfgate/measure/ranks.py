"""Decides which of a SKU's devices make up its ranks.

The session of the first device runs the whole node's benchmarks, and has their results.
"""

from collections.abc import Sequence
from dataclasses import replace

from perfgate.measure.survey import ReservedDevice
from perfgate.measure.team import Team
from perfgate.model.target import Rank
from perfgate.node.benchmarks.ai_catalog import ranks_on
from perfgate.node.probes.cards import near_cores


def with_ranks(devices: Sequence[ReservedDevice], team: Team | None = None) -> list[ReservedDevice]:
    """Returns the devices, in which each side knows the ranks of its stack.

    A device that any working side cannot use is no rank, and has a fault that says why.
    """
    fit = [reserved for reserved in devices if reserved.device]
    if not fit:
        return list(devices)
    stacks = [number for number, spec in enumerate(fit[0].specs) if not spec.faults]
    fit = [reserved for reserved in fit if not any(reserved.specs[n].faults for n in stacks)]
    ranks = {number: _in_team(_ranks_of(fit, number), team) for number in stacks}
    return [
        replace(
            reserved,
            specs=tuple(replace(s, ranks=ranks.get(n, ())) for n, s in enumerate(reserved.specs)),
        )
        for reserved in devices
    ]


def _ranks_of(devices: Sequence[ReservedDevice], stack: int) -> tuple[Rank, ...]:
    ranks = []
    for reserved in devices:
        assert reserved.device
        cores = sorted(near_cores(reserved.device.pci)) if reserved.device.pci else []
        rank = Rank(str(reserved.target.device), reserved.specs[stack].index, cores)
        ranks += [rank] * ranks_on(reserved.device)
    return tuple(ranks)


def _in_team(ranks: tuple[Rank, ...], team: Team | None) -> tuple[Rank, ...]:
    """Returns a node's ranks in a job over several. A CPU then has only one."""
    if not team:
        return ranks
    cards = {rank.card: rank for rank in ranks}.values()
    first = team.rank * len(cards)
    return tuple(r._replace(node=team.node, first=first, interface=team.interface) for r in cards)
