"""The smallest set of differences that still carries a fault, where some sets cannot be tried."""

from collections.abc import Callable, Sequence
from itertools import combinations

from perfgate.model.bisect import Mark

MOST_TRIALS = 24
_SINGLES = 8  # one difference is the usual answer, so the likeliest are first tried alone


def smallest_set(
    factors: Sequence[str], trial: Callable[[tuple[str, ...]], Mark]
) -> tuple[tuple[str, ...], bool]:
    """All of them together are bad. Also tells whether each that is left is shown to be needed."""
    marks: dict[tuple[str, ...], Mark] = {(): Mark.GOOD}

    def mark(subset: tuple[str, ...]) -> Mark:
        if subset not in marks and len(marks) <= MOST_TRIALS:
            marks[subset] = trial(subset)
        return marks.get(subset, Mark.UNSURE)

    kept = tuple(factors)

    def without(*dropped: str) -> tuple[str, ...]:
        return tuple(factor for factor in kept if factor not in dropped)

    for factor in kept[:_SINGLES] if len(kept) > 1 else ():
        if mark((factor,)) is Mark.BAD:
            return (factor,), True
    size = len(kept) // 2
    while size:
        pieces = [kept[start : start + size] for start in reversed(range(0, len(kept), size))]
        if size == 1:
            # Two that need each other can only leave together.
            tied = (f for f in kept if marks.get(without(f)) is Mark.SKIPPED)
            smaller = next((p for p in pieces if mark(without(*p)) is Mark.BAD), None)
            pieces = [smaller] if smaller else list(combinations(tied, 2))
        dropped = next((piece for piece in pieces if mark(without(*piece)) is Mark.BAD), None)
        kept = without(*dropped or ())
        size = min(size, len(kept) // 2) if dropped else size // 2
    return kept, all(marks.get(without(factor)) is Mark.GOOD for factor in kept)
