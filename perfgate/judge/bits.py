"""Compares the bits of results: each with its repeats, the two stacks, and cards of one kind."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from perfgate.model.findings import Code, Fault, Finding, Outcome
from perfgate.model.pair import Pair
from perfgate.model.profile import Bits, Setup
from perfgate.model.reading import Visit
from perfgate.model.run import Measurement
from perfgate.model.units import count


def _bits_in(side: Measurement) -> dict[str, Bits]:
    """Returns the bits of the benchmarks that have not failed in another way."""
    failed = {fault.benchmark for fault in side.faults}
    return {
        result.benchmark.name: result.setup.bits
        for result in side.results
        if result.setup and result.setup.bits and result.benchmark.name not in failed
    }


def _differing(bits: Bits) -> str:
    return f"{bits.others:,} of {bits.results:,} results differ from the rest in their bits"


def changed_bits(earlier: Mapping[str, Setup | None], candidate: Measurement) -> Iterator[Finding]:
    """Yields a regression for each result that no longer repeats, and a note on other bits."""
    changed = []
    for name, now in _bits_in(candidate).items():
        then = setup.bits if (setup := earlier.get(name)) else None
        if not then or then.others:
            continue
        if now.others:
            message = f"{name}: {_differing(now)}; the baseline's {then.results:,} were all alike"
            yield Finding(Code.NOT_REPEATABLE, message, Outcome.REGRESSION, benchmark=name)
        elif now.checksum != then.checksum:
            changed.append(name)
    if changed:
        message = f"{', '.join(changed)}: within tolerance, but not the baseline's bits"
        yield Finding(Code.BITS_CHANGED, message)


def _kind_of(side: Measurement) -> str:
    """Returns a text that is equal for cards which must compute the same bits."""
    loaded = side.fingerprint
    assert loaded
    device = loaded.device
    hardware = loaded.model, device.compute_units, device.abilities
    return repr((side.target.sku, side.stack_name, hardware, device.driver, loaded.runtime))


def _disagreements(cards: Mapping[int, Bits]) -> Iterator[tuple[int, str]]:
    """Yields each card whose results are unlike the others', with the way in which they are."""
    steady = Counter(bits.checksum for bits in cards.values() if not bits.others)
    if 2 * steady.total() < len(cards):
        return  # It is the benchmark or the stack that does not repeat.
    (usual, agreeing), *rest = steady.most_common(2)
    is_tied = any(number == agreeing for _, number in rest)
    like = count(agreeing, "like card")
    for card, bits in cards.items():
        if bits.others:
            yield card, f"on this card {_differing(bits)}, and none do on {like}"
        elif is_tied:
            yield card, f"{len(cards)} like cards compute different bits, and this is one of them"
        elif bits.checksum != usual:
            yield card, f"this card computes other bits than {like}"


def with_card_faults(sides: Sequence[Measurement]) -> list[Measurement]:
    """Returns the measurements, with a fault for each card that disagrees with its like."""
    groups: dict[tuple[str, str, str], dict[int, Bits]] = defaultdict(dict)
    for card, side in enumerate(sides):
        if side.fingerprint and (by_name := _bits_in(side)):
            kind = _kind_of(side)
            # A node's result is no one card's, and may depend on how its cards are linked.
            of_card = (r.benchmark for r in side.results if not r.benchmark.is_of_node)
            for benchmark in (b for b in of_card if b.name in by_name):
                work = repr(sorted(benchmark.identity.items()))
                groups[benchmark.name, work, kind][card] = by_name[benchmark.name]
    judged = list(sides)
    for (name, *_), cards in groups.items():
        for card, how in _disagreements(cards):
            fault = Fault(Code.CARD_DISAGREES, how, name)
            judged[card] = replace(judged[card], faults=(*judged[card].faults, fault))
    return judged


def pairs_with_card_faults(pairs: Sequence[Pair]) -> list[Pair]:
    """Returns the pairs, with the faults of the cards that disagree under either stack."""
    judged = list(pairs)
    for stack in {pair.stack for pair in pairs}:
        for role in ("baseline", "candidate"):
            sides = {
                number: side
                for number, pair in enumerate(pairs)
                if pair.stack == stack and isinstance(side := getattr(pair, role), Measurement)
            }
            for number, side in zip(sides, with_card_faults([*sides.values()]), strict=True):
                if side is not sides[number]:
                    judged[number] = replace(judged[number], **{role: side})  # type: ignore[arg-type]
    return judged


def visits_with_card_faults(visits: Mapping[str, Visit]) -> dict[str, Visit]:
    """Returns the nodes' visits, with the faults of the cards that disagree with any node's."""
    sides = [reading.measurement for visit in visits.values() for reading in visit]
    judged = iter(with_card_faults(sides))
    return {
        node: tuple(replace(reading, measurement=next(judged)) for reading in visit)
        for node, visit in visits.items()
    }
