"""Guesses how long measuring will take, so that a command can say so before it begins."""

from perfgate.measure.round import SUSTAINED_ROUNDS
from perfgate.measure.selection import Selection
from perfgate.model.fingerprint import TORCH
from perfgate.model.workloads import WorkTrait
from perfgate.node.probes.cards import cards, open_cards

# These seconds are typical of a small host. A user's own programs may take any time.
CHANGE_SECONDS = 300.0  # A hook changes a node's driver, and the node reboots.
_WORKER, _BENCHMARK = 0.4, 0.04  # They are spent in each round, for each side.
_WITH_TORCH = 4  # Its import and its longer blocks make a round so many times as long.
_CARD = 1.0  # A GPU's driver opens a card in this time.
_TRIAL_ROUNDS = 8  # Building and checking everything takes as long as so many rounds.
_IN_TURNS = 0.3  # This share of a round is timed on one card after the other.
_DUEL_ROUNDS = 25  # A clean duel is usually decided after so many.
_LOAD_ROUNDS = 7  # A sustained load is steady, so it passes at the first look.


def cards_of(selection: Selection, sku_name: str) -> int:
    """Returns how many GPUs the SKU is likely to have on a node, without starting a driver."""
    sku = selection.plan.skus[sku_name]
    if sku.device.type == "cpu" or not sku.has_device:
        return 0
    if sku_name in selection.nodes:
        return (sku.machine and sku.machine.devices) or max(sku.resources.values(), default=1)
    return len(open_cards() or cards())


def _round_seconds(selection: Selection, sku: str, sides: int) -> float:
    gpus = cards_of(selection, sku)
    benchmarks = selection.benchmarks_of(sku)
    one_card = sides * (_WORKER + _BENCHMARK * len(benchmarks))
    if any(TORCH in benchmark.needs for benchmark in benchmarks):
        one_card *= _WITH_TORCH
    return one_card * (1 + _IN_TURNS * max(gpus - 1, 0)) + _CARD * min(gpus, 2)


def _load_seconds(selection: Selection, sku: str, sides: int) -> float:
    """Returns a round's time under sustained load."""
    loads = [b for b in selection.benchmarks_of(sku) if b.has(WorkTrait.SUSTAINED)]
    return sides * len(loads) * selection.plan.policy.of(sku).sustain


def session_seconds(selection: Selection, sku: str, rounds: float = 0, sides: int = 1) -> float:
    """Returns the time to list the SKU's devices, to try its benchmarks and to measure rounds."""
    listing = _CARD * cards_of(selection, sku)
    loads = (1 + min(rounds, SUSTAINED_ROUNDS)) * _load_seconds(selection, sku, sides)
    return listing + loads + (_TRIAL_ROUNDS + rounds) * _round_seconds(selection, sku, sides)


def duel_seconds(selection: Selection, sku: str, sides: int = 2) -> float:
    """Returns the time of a clean duel. Its later rounds have about half of the benchmarks."""
    rounds = _DUEL_ROUNDS * _round_seconds(selection, sku, sides) / 2
    budget = selection.plan.policy.of(sku).budget
    loads = _LOAD_ROUNDS * _load_seconds(selection, sku, sides)
    return session_seconds(selection, sku, sides=sides) + min(rounds, budget) + loads
