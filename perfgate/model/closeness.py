"""Decides whether an output is near enough to what it should be, or to the baseline's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfgate.model.profile import FEW, TEXT, Output, Setup, least_network

SAMPLED = 64  # A run or a stored baseline keeps this many values of each output, and as many means.
SPREADS = 30  # A candidate may be off by so many times as much as the baseline differs from itself.
_RTOL = {1: 0.2, 2: 1e-2, 4: 1e-4, 8: 1e-9, 16: 1e-9}  # The key is a float's size in bytes.
_FOR_MEDIAN = 65521  # So many values tell the typical size.
_SUM_RTOL = 1e-12  # Another numpy may round a long sum otherwise.

Array = NDArray[Any]


def _spaced(values: Array, most: int) -> Array:
    return values[np.linspace(0, values.size - 1, min(most, values.size), dtype=int)]


def tolerances(
    expected: Array, float_bytes: int, rtol: float | None, atol: float | None
) -> tuple[float, float]:
    """Integers have no `float_bytes`, and are exact. Near zero, a typical value's error is fine."""
    if rtol is None:
        rtol = _RTOL[float_bytes] if float_bytes else 0.0
    if atol is None:
        sizes = np.abs(_spaced(expected, _FOR_MEDIAN).astype(np.float64))
        sizes = sizes[np.isfinite(sizes)]
        atol = rtol * float(np.median(sizes) or np.median(sizes[sizes > 0])) if sizes.any() else 0.0
    return rtol, atol


def mismatch(actual: Array, expected: Array, rtol: float, atol: float) -> str | None:
    right = actual == expected
    if not right.all() and (actual.dtype.kind == "f" or rtol or atol):
        wide = actual.astype(np.float64), expected.astype(np.float64)
        right |= np.isclose(*wide, rtol, atol, equal_nan=True)
    if right.all():
        return None
    first = int(right.argmin())
    return (
        f"{np.count_nonzero(~right):,} of {actual.size:,} values are off by more than "
        f"rtol {rtol:g} and atol {atol:.2g}, such as {actual[first]:.8g} for {expected[first]:.8g}"
    )


def distance(first: Array, second: Array) -> float:
    """Returns the largest finite difference between two values in the same place."""
    with np.errstate(all="ignore"):
        gaps = np.abs(np.subtract(first, second, dtype=np.float64))
    return float(gaps.max(where=np.isfinite(gaps), initial=0.0))


def sampled(output: Output, values: Array) -> Output:
    """Returns the output with what a run keeps of these values."""
    means = np.empty(0)
    if values.size > SAMPLED:
        with np.errstate(all="ignore"):
            parts = np.array_split(values, SAMPLED)
            means = np.array([np.abs(part, dtype=np.float64).mean() for part in parts])
    return replace(output, values=_storable(_spaced(values, SAMPLED)), means=_storable(means))


def _storable(values: Array) -> tuple[float | None, ...]:
    return tuple(float(value) if np.isfinite(value) else None for value in values)


def _kept(output: Output) -> Array:
    return np.array(output.values + output.means, np.float64)


def _unsettled(output: Output) -> Output:
    """Returns an output of which neither the shape nor any value repeats."""
    return replace(output, form="", values=(), means=(), varies=True)


def seen_again(
    outputs: Sequence[Output], again: Sequence[Output], is_next_call: bool = False
) -> tuple[Output, ...]:
    """Adds what the same side gave in another process, or else in its next call."""
    later = {output.name: output for output in again}
    joined = [_joined(output, later.pop(output.name, None), is_next_call) for output in outputs]
    return (*joined, *map(_unsettled, later.values()))


def of_all_runs(setups: Sequence[Setup | None]) -> Setup | None:
    """Returns the last run's setup, with what the earlier runs' outputs and networks add."""
    *earlier, last = setups
    for setup in earlier:
        if last and setup and last.keeps_outputs and setup.keeps_outputs:
            last = replace(last, outputs=seen_again(last.outputs, setup.outputs))
        if last and setup and last.bits and setup.bits:
            last = replace(last, bits=last.bits.joined(setup.bits))
    return last and replace(last, network=least_network(setup.network for setup in setups if setup))


def _joined(output: Output, again: Output | None, is_next_call: bool) -> Output:
    if again is None:
        return _unsettled(output)
    output = replace(
        output,
        nans=max(output.nans, again.nans),
        infinities=max(output.infinities, again.infinities),
        step=max(output.step, again.step),
        spread=max(output.spread, again.spread),
        varies=output.varies or again.varies,
    )
    if not output.form or output.form != again.form:
        return _unsettled(output)
    if not is_next_call:
        output = with_spread(output, _kept(output), _kept(again))
        return replace(output, varies=output.varies or _is_clock(output))
    step = max(output.step, distance(_kept(output), _kept(again)))
    # A few whole numbers that keep changing may be equal in two processes by chance.
    by_chance = bool(step) and not output.is_of_floats and len(output.values) < FEW
    return replace(output, step=step, varies=output.varies or by_chance)


def _is_clock(output: Output) -> bool:
    """Returns whether an output looks like readings of a clock.

    A clock's readings agree closely for a while. Unlike a tensor's `item`, they are doubles.
    """
    if output.form not in ("float", "float64") or not (output.step and output.spread):
        return False
    with np.errstate(over="ignore"):
        return float(np.float32(output.values[0] or 0)) != output.values[0]


def with_spread(output: Output, first: Array, again: Array) -> Output:
    """Returns the output with how far two results of one side, on fresh inputs, differ."""
    varies = output.varies or bool(mismatch(again, first, output.rtol, output.atol))
    return replace(output, spread=max(output.spread, distance(first, again)), varies=varies)


def difference(
    before: Sequence[Output],
    after: Sequence[Output],
    whole: tuple[Mapping[str, Array], Mapping[str, Array]] = ({}, {}),
) -> str | None:
    """Says how the candidate's outputs are not as the baseline's, unless they are.

    `whole` has all values of the baseline's and of the candidate's, where those are at hand.
    """
    theirs, ours = ({output.name: output for output in side} for side in (before, after))
    has_fixed_parts = bool(before) and all(output.form for output in before)
    for name in theirs | ours:
        old, new, problem = theirs.get(name), ours.get(name), None
        if old and new and old.place and not (new.form or has_fixed_parts):
            problem = _not_finite(old, new)  # The number of its parts changes on both sides.
        elif old and new:
            old = _under_check_of(new, old)
            problem = _not_finite(old, new) or _other_values(old, new)
            if not problem and old.is_comparable and all(name in side for side in whole):
                problem = mismatch(whole[1][name], whole[0][name], old.rtol, _allowed(old))
        elif old and not old.place:
            problem = "it differs from launch to launch" if old.is_comparable else None
        elif old and old.form and (has_fixed_parts or not after):
            problem = "the candidate lacks it"
        elif new and new.place and has_fixed_parts:
            problem = "the baseline lacks it"
        elif new and new.place and not any(old.nans or old.infinities for old in before):
            problem = _not_finite(Output(0, (), 0, 0, varies=True), new)
        if problem:
            return f"{name} is not as under the baseline: {problem}"
    return None


def _under_check_of(new: Output, old: Output) -> Output:
    """Returns the baseline's output under the candidate's `check`, which may have changed since."""
    is_derived = old.rtol and not (old.sets_atol or new.sets_atol)
    atol = old.atol * new.rtol / old.rtol if is_derived else new.atol
    return replace(old, rtol=new.rtol, atol=atol)


def _allowed(baseline: Output) -> float:
    return baseline.atol + SPREADS * baseline.spread


def _not_finite(old: Output, new: Output) -> str | None:
    if not (old.form or old.varies) and None in old.values:
        return None  # It was stored without counts.
    is_fixed = old.form and not (old.varies or old.step)
    for what, had, has in (
        ("NaN", old.nans, new.nans),
        ("infinite", old.infinities, new.infinities),
    ):
        if has > had and (is_fixed or not had):
            return f"it is {what} in {has:,} of its values, and the baseline's in {had or 'none'}"
    return None


def _other_values(old: Output, new: Output) -> str | None:
    if old.form and new.form != old.form and (new.form or new.varies):
        return f"it is {new.form or 'of changing shape'}, and the baseline's is {old.form}"
    if not old.is_comparable:
        return None
    atol = _allowed(old)
    for ours, theirs, rtol, lead in (
        (new.values, old.values, old.rtol, ""),
        (new.means, old.means, max(old.rtol, _SUM_RTOL), "among the mean sizes of its parts, "),
    ):
        if ours and theirs:
            actual, expected = np.array(ours, np.float64), np.array(theirs, np.float64)
            if actual.shape != expected.shape:
                return "it has another size"
            if problem := mismatch(actual, expected, rtol, atol):
                return "it is another text" if old.form == TEXT else lead + problem
    largest = max((abs(value) for value in old.values if value), default=0.0)
    if new.step > atol + old.rtol * largest + SPREADS * old.step:
        return "it changes from call to call, and the baseline's does not"
    if new.varies and new.spread > SPREADS * old.spread:
        return f"it differs from {'process to process' if old.place else 'launch to launch'}"
    return None
