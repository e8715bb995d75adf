"""Builds mixes, which are the good stack with some of the bad one's packages and settings."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from perfgate.measure.stacks.installers import packages_of
from perfgate.model.fingerprint import TORCH, UnpackedFile
from perfgate.model.package_file import PackageFile
from perfgate.model.plan import Expect, Stack
from perfgate.model.units import some
from perfgate.scrubber.text import hide_variable, hide_words

T = TypeVar("T")
_SETTINGS = (
    "icd",
    "python",
    "launcher",
    "backend",
    "allocation",
    "spirv",
    "pass_env",
    "image",
    "runtime",
    "mounts",
)
# Where two stacks differ in their image, these come with it.
_OF_IMAGE = (
    "image", "runtime", "mounts", "folders", "icd", "python", "pip", "conda", "channels", "files",
)  # fmt: skip
_ALL_PACKAGES = "the packages"
# Conda can exchange these under a build of torch. All else is bound to that build.
_UNDER_TORCH = re.compile("mkl|blas|cudnn|nccl|rccl|miopen|openmp|gomp|cuda-compat")


def _requirements(stack: Stack, versions: Mapping[str, str]) -> dict[str, str]:
    """Pins each installed package. A file, a URL or one of conda's builds stays as it was given."""
    kept = r"=[\w.*]+=" if stack.conda else "/"
    direct = {
        name: requirement
        for name, requirement in packages_of(stack).items()
        if re.search(kept, requirement)
    }
    return {name: direct.get(name, f"{name}=={version}") for name, version in versions.items()}


def _differing_packages(good: Stack, bad: Stack, pins: Sequence[Mapping[str, str]]) -> list[str]:
    """Returns the packages in which the stacks differ.

    Those that a stack names come first. Where packages cannot be mixed, all count as one.
    """
    if good.files or bad.files:
        return [_ALL_PACKAGES]
    named = [*packages_of(bad), *packages_of(good)]
    if None not in named and (bool(good.pip), good.channels) == (bool(bad.pip), bad.channels):
        return sorted(_differing(*pins), key=lambda name: name not in named)
    if (good.pip, good.conda, good.channels) == (bad.pip, bad.conda, bad.channels):
        return []
    return [_ALL_PACKAGES]


def _files_by_package(stack: Stack, contents: Sequence[UnpackedFile]) -> dict[str, PackageFile]:
    """Pins each package file to the content that was measured."""
    return {
        content.package: replace(file, sha256=content.sha256)
        for file, content in zip(stack.files, contents, strict=True)
    }


def _differing_files(good: Mapping[str, PackageFile], bad: Mapping[str, PackageFile]) -> list[str]:
    """Returns the names of the package files that differ.

    A package that was built again differs, even if its version and its path do not.
    """
    digests = [{name: file.sha256 for name, file in side.items()} for side in (good, bad)]
    return _differing(*digests)


class Mixes:
    """The differences between two stacks, called factors, and the mix for any set of them.

    `versions` holds the packages that were installed for each stack, and `files` what its package
    files held. `factors` gives each factor's change in words. The likeliest causes come first,
    which are also those that need no install.
    """

    def __init__(
        self,
        good: Stack,
        bad: Stack,
        versions: Sequence[Mapping[str, str]],
        files: Sequence[Sequence[UnpackedFile]] = (),
    ) -> None:
        old_versions, new_versions = versions
        self._good = good
        self._bad = bad
        self._versions = old_versions, new_versions
        self._pins = [_requirements(good, old_versions), _requirements(bad, new_versions)]
        self._variables = {f"env {name}": name for name in _differing(good.env, bad.env)}
        self._settings = [key for key in _SETTINGS if getattr(good, key) != getattr(bad, key)]
        self._files: list[dict[str, PackageFile]] = []
        if good.image != bad.image:
            self._settings = [k for k in self._settings if k == "image" or k not in _OF_IMAGE]
            self._packages = []
        elif good.files and bad.files:
            self._files = [_files_by_package(good, files[0]), _files_by_package(bad, files[1])]
            self._packages = _differing_files(*self._files)
        else:
            self._packages = _differing_packages(good, bad, self._pins)
        self._bound: list[str] = []  # The first of these stands for all.
        if bad.backend == TORCH and bad.conda:
            self._bound = [name for name in self._packages if not _UNDER_TORCH.search(name)]
            self._packages = [name for name in self._packages if name not in self._bound[1:]]
        self.factors: dict[str, str] = {}
        for factor, name in self._variables.items():
            self.factors[factor] = _change(good.env.get(name), bad.env.get(name), name)
        for key in self._settings:
            self.factors[key] = _change(getattr(good, key), getattr(bad, key))
        for name in self._packages:
            old, new = old_versions.get(name), new_versions.get(name)
            self.factors[name] = _change(old, new)
            if self._files and old == new:
                self.factors[name] = f"(another build of {old})"
        if self._bound[1:]:
            self.factors[self._bound[0]] += f" with {some(self._bound[1:])}"

    def described(self, factors: Collection[str]) -> tuple[str, ...]:
        return tuple(f"{factor} {self.factors[factor]}".strip() for factor in factors)

    def held_by(self, installed: Mapping[str, str]) -> list[str]:
        """Returns the packages that a mix has as only the bad stack does.

        Conda adds those it needs.
        """
        old, new = self._versions
        return [
            name for name in self._packages if old.get(name) != new.get(name) == installed.get(name)
        ]

    def with_bad(self, factors: Collection[str]) -> Stack:
        """Returns the good stack, with these factors as the bad one has them."""
        good, bad = self._good, self._bad
        settings: dict[str, Any] = {
            key: getattr(bad, key) for key in self._settings if key in factors
        }
        if "image" in settings:
            settings |= {key: getattr(bad, key) for key in _OF_IMAGE}
        variables = [name for factor, name in self._variables.items() if factor in factors]
        return replace(
            self._with_packages([name for name in self._packages if name in factors]),
            name=f"{good.name} with the {', '.join(factors)} of {bad.name}",
            env=_mixed(good.env, bad.env, variables),
            expect=Expect(),
            **settings,
        )

    def _with_packages(self, packages: list[str]) -> Stack:
        good, bad = self._good, self._bad
        if packages == self._packages and good.image == bad.image:
            return replace(
                good, pip=bad.pip, conda=bad.conda, channels=bad.channels, files=bad.files
            )
        if not packages:
            return good
        if self._files:
            files = _mixed(self._files[0], self._files[1], packages)
            # Where two files hold one path, the later wins, so each keeps its place.
            order = [name for name in self._files[0] | self._files[1] if name in files]
            return replace(good, files=tuple(files[name] for name in order))
        if set(self._bound) & set(packages):
            packages = [*packages, *self._bound[1:]]
        pins = _mixed(self._pins[0], self._pins[1], packages)
        wanted = tuple(pins[name] for name in sorted(pins, key=lambda name: name not in packages))
        return replace(good, conda=wanted) if good.conda else replace(good, pip=wanted, exact=True)


def _differing(good: Mapping[str, str], bad: Mapping[str, str]) -> list[str]:
    return [key for key in sorted({*good, *bad}) if good.get(key) != bad.get(key)]


def _mixed(good: Mapping[str, T], bad: Mapping[str, T], keys: Sequence[str]) -> dict[str, T]:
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
