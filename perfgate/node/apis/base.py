"""A declaration tells the stack code all that it needs about an API. examples/plugin has one."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from perfgate.model.fingerprint import Role

Roles = Mapping[Role, Sequence[str]]  # These are globs for the names of each role's libraries.
# A library that fits several roles has the first of them.
_PRECEDENCE: tuple[Role, ...] = ("loader", "runtime", "compiler", "driver")


@dataclass(frozen=True)
class Pointing:
    """The variables and files that leave a loader only the chosen drivers."""

    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # Each path has its text.


class DriverApi:
    """The declaration of an API. The gate imports it, so it must not import a binding."""

    title = ""
    libraries: tuple[str, ...] = ()  # A loader enters a driver at a file that fits one of these.
    roles: ClassVar[Roles] = {}
    manifests: tuple[str, ...] = ()  # Below etc/ or share/, such files name a driver's library.
    symbols: tuple[str, ...] = ()  # A driver's library has one of these.
    pointers: tuple[str, ...] = ()  # These variables name drivers or manifests.
    variables: tuple[str, ...] = ()  # These also belong to the node's own driver.
    loader_packages: ClassVar[Mapping[str, str]] = {}  # A driver's conda package lacks its loader.
    over: tuple[str, ...] = ()  # A backend with no drivers of its own runs on those of these APIs.
    # A framework's backend loads these libraries, which are under test as much as the driver.
    framework: tuple[str, ...] = ()
    conda_needs: tuple[str, ...] = ()  # With these, a conda stack's own Python runs the workers.
    defaults: ClassVar[Mapping[str, str]] = {}  # Its workers get these variables, unless set.

    def runs_over(self, env: Mapping[str, str]) -> tuple[str, ...]:
        """Returns those of `over` that these variables allow, with the preferred one first."""
        return self.over

    def has_driver(self, library: str) -> bool:
        """Tells by its name whether a library is a driver of this API, or a part of one."""
        globs = (*self.libraries, *self.roles.get("driver", ()))
        return any(fnmatchcase(Path(library).name, glob) for glob in globs)

    def is_manifest(self, path: Path) -> bool:
        return any(path.suffix == Path(glob).suffix for glob in self.manifests)

    def library_in(self, manifest: Path) -> str:
        """Returns the library that a manifest names. It raises OSError or ValueError."""
        lines = manifest.read_text(encoding="utf-8-sig").strip().splitlines()
        if not lines:
            raise ValueError("it names no library")
        return lines[0].strip()

    def point_at(self, libraries: Sequence[str], folder: str, for_worker: bool) -> Pointing:
        """Writes nothing, but may ask for files in `folder`. The default is the library path."""
        return Pointing()

    def manifests_under(self, env: Mapping[str, str]) -> list[Path]:
        """Returns the manifests that the loader reads, under these variables."""
        return []

    def libraries_under(self, env: Mapping[str, str]) -> list[str]:
        """Returns the libraries that these variables name without a manifest."""
        return []

    def drivers_under(self, env: Mapping[str, str]) -> list[str]:
        found = self.libraries_under(env)
        for manifest in self.manifests_under(env):
            with suppress(OSError, ValueError):
                found.append(self.library_in(manifest))
        return found


def roles_of(apis: Iterable[DriverApi]) -> dict[Role, list[str]]:
    declared = [api.roles for api in apis]
    return {
        role: [glob for roles in declared for glob in roles.get(role, ())] for role in _PRECEDENCE
    }
