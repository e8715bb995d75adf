"""This module removes from runs and verdicts who measured them, and where."""

import getpass
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from perfgate.bundle.privacy import anonymiser
from perfgate.model.run import Run
from perfgate.node.probes.host import host_name

T = TypeVar("T")
Scrub = Callable[[str], str]
# A host called "cpu" or a user called "max" must not change what a kernel or a script does.
_CODE = ("benchmark", "type", "api", "packages", "installer", "kind", "library_folders")
_COMMANDS = ("argv", "build")  # These may name a host all the same.


def _private_names(runs: Sequence[Run]) -> dict[str, str]:
    sides = [one for run in runs for one in run.measurements]
    loaded = [one.fingerprint for one in sides if one.fingerprint]
    hosts = dict.fromkeys([*(one.target.node for one in sides if one.target.node), host_name()])
    names = {
        name: f"node{number}"
        for number, host in enumerate(hosts, start=1)
        for name in (host.partition(".")[0], host)
    }
    serials = dict.fromkeys(one.device.uuid for one in loaded if one.device.uuid)
    names |= {uuid: f"card{number}" for number, uuid in enumerate(serials, start=1)}
    paths = " ".join(library.path for one in loaded for library in one.libraries)
    users = set(re.findall(r"/home/([^/ ]+)", paths))
    with suppress(OSError, KeyError):
        users.add(getpass.getuser())
    return dict.fromkeys(users - {"root"}, "user") | names


def anonymous(content: T, runs: Sequence[Run]) -> T:
    """Anonymises every text in `content`, however deep. The runs tell which names are private."""
    homes = []
    with suppress(RuntimeError):  # This user id has no home.
        homes.append(str(Path.home()))
    without_names, of_code = anonymiser(homes, _private_names(runs)), anonymiser(homes, {})

    def scrubbed(value: Any, scrub: Scrub, key: object = None) -> Any:
        if key in _CODE:
            scrub = of_code
        elif key in _COMMANDS:
            scrub = without_names
        if type(value) is str:
            return scrub(value)
        if isinstance(value, dict):
            return {key: scrubbed(part, scrub, key) for key, part in value.items()}
        if isinstance(value, tuple | list):
            return type(value)(scrubbed(part, scrub) for part in value)
        if is_dataclass(value) and not isinstance(value, type):
            parts = {field.name: getattr(value, field.name) for field in fields(value)}
            return replace(value, **scrubbed(parts, scrub))
        return value

    return cast(T, scrubbed(content, without_names))
