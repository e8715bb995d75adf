"""The smallest set of differences that still carries a fault, where some sets cannot be tried."""

from collections.abc import Callable, Sequence
from itertools import combinations

from perfgate.bisect.bisection import Mark

MOST_TRIALS = 24
_SINGLES = 8  # one difference is the usual answer, so the likeliest are first tried alone


def smallest_set(
    factors: Sequence[str], trial: Callable[[tuple[str, ...]], Mark]
) -> dict[str, Mark]:
    """All of them together are bad. For each that is left, what the others are without it."""
    marks: dict[tuple[str, ...], Mark] = {(): Mark.GOOD}

    def mark(subset: tuple[str, ...]) -> Mark:
        if subset not in marks and len(marks) <= MOST_TRIALS:
            marks[subset] = trial(subset)
        return marks.get(subset, Mark.UNSURE)

    kept = tuple(factors)

    def without(*dropped: str) -> tuple[str, ...]:
        return tuple(factor for factor in kept if factor not in dropped)

    for factor in kept[:_SINGLES] if len(kept) > 1 else ():
        guesses: list[tuple[str, ...]] = [(factor,)]
        # A driver that does not load alone mostly wants one new library beside it.
        if factor == kept[0] and len(kept) > 2 and mark((factor,)) is Mark.SKIPPED:
            guesses = [(factor, other) for other in kept[1:_SINGLES]]
        if guessed := next((guess for guess in guesses if mark(guess) is Mark.BAD), None):
            kept = guessed
            break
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
    return {factor: marks.get(without(factor), Mark.UNSURE) for factor in kept}
