"""Stacks that are the good one with some of the bad one's packages and settings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from perfgate.measure.stacks.installers import package_of
from perfgate.model.plan import Expect, Stack
from perfgate.scrubber.text import hide_variable, hide_words

_SETTINGS = ("icd", "python", "launcher", "backend", "allocation", "spirv", "pass_env")
_ALL_PACKAGES = "the packages"


def _requirements(stack: Stack, versions: Mapping[str, str]) -> dict[str, str]:
    """One for each installed package. A file or URL is on no index, so it stays as it was given."""
    direct = {package_of(one): one for one in stack.pip if "/" in one}
    return {name: direct.get(name, f"{name}=={version}") for name, version in versions.items()}


class Mixes:
    def __init__(self, good: Stack, bad: Stack, versions: Sequence[Mapping[str, str]]) -> None:
        self._good, self._bad = good, bad
        self._pins = [_requirements(*side) for side in zip((good, bad), versions, strict=True)]
        named = [package_of(one) for stack in (bad, good) for one in stack.pip or stack.conda]
        self._env = _differing(good.env, bad.env)
        self._settings = [key for key in _SETTINGS if getattr(good, key) != getattr(bad, key)]
        self._packages = sorted(_differing(*self._pins), key=lambda name: name not in named)
        if None in named or (bool(good.pip), good.channels) != (bool(bad.pip), bad.channels):
            same = (good.pip, good.conda, good.channels) == (bad.pip, bad.conda, bad.channels)
            self._packages = [] if same else [_ALL_PACKAGES]
        # The likeliest first, and among them those that need no install.
        self.factors = {f"env {k}": _change(good.env.get(k), bad.env.get(k), k) for k in self._env}
        self.factors |= {k: _change(getattr(good, k), getattr(bad, k)) for k in self._settings}
        self.factors |= {k: _change(versions[0].get(k), versions[1].get(k)) for k in self._packages}

    def described(self, factors: Collection[str]) -> tuple[str, ...]:
        return tuple(f"{factor} {self.factors[factor]}".strip() for factor in factors)

    def with_bad(self, factors: Collection[str]) -> Stack:
        good, bad = self._good, self._bad
        changes: dict[str, Any] = {k: getattr(bad, k) for k in self._settings if k in factors}
        changes["env"] = _mixed(good.env, bad.env, [k for k in self._env if f"env {k}" in factors])
        packages = [name for name in self._packages if name in factors]
        if packages == self._packages:
            changes |= {"pip": bad.pip, "conda": bad.conda, "channels": bad.channels}
        elif packages:
            pins = _mixed(self._pins[0], self._pins[1], packages)
            wanted = tuple(pins[name] for name in sorted(pins, key=lambda n: n not in packages))
            changes |= {"conda": wanted} if good.conda else {"pip": wanted, "exact": True}
        name = f"{good.name} with the {', '.join(factors)} of {bad.name}"
        return replace(good, name=name, expect=Expect(), **changes)


def _differing(good: Mapping[str, str], bad: Mapping[str, str]) -> list[str]:
    return [key for key in sorted({*good, *bad}) if good.get(key) != bad.get(key)]


def _mixed(good: Mapping[str, str], bad: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
    kept = {key: value for key, value in good.items() if key not in keys}
    return kept | {key: bad[key] for key in keys if key in bad}


def _change(before: object, after: object, variable: str = "") -> str:
    def shown(value: object) -> str:
        if value is None or value == ():
            return "none"
        if isinstance(value, tuple):
            return " ".join(hide_words(value))
        return hide_variable(variable, str(value))

    return "" if before is None and after is None else f"({shown(before)} to {shown(after)})"
