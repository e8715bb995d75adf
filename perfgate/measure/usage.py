"""A stack's packages and search paths set it apart. This module proves that they were used."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from perfgate.commands import execute
from perfgate.measure.opened import opened_below
from perfgate.measure.stacks.cache import bytecode_folder, images_folder
from perfgate.measure.stacks.environment import ReadyStack, with_prefix
from perfgate.model.benchmark import Benchmark
from perfgate.model.findings import Code, Fault
from perfgate.model.units import some

_OF_CODE = ("PATH", "PYTHONPATH")  # Only the user's own code searches these.
_OF_LINKER = ("LD_LIBRARY_PATH", "LD_PRELOAD")
_LAUNCH_TIMEOUT = 60.0


def search_path(ready: ReadyStack, variable: str, start: str) -> list[Path]:
    """Returns what the stack's own `env` puts on a search path. Commands run in `start`."""
    value = with_prefix(ready.stack.env.get(variable, ""), ready.installed)
    if variable == "LD_PRELOAD":  # The linker searches for a bare name.
        value = os.pathsep.join(name for name in value.replace(":", " ").split() if "/" in name)
    return _places(value, start)


def _places(value: str, start: str) -> list[Path]:
    """Returns the folders that a search path names.

    The linker fills in $ORIGIN, $LIB and $PLATFORM, so such an entry names no one place.
    """
    entries = [entry for entry in value.split(os.pathsep) if entry]
    fixed = [e for e in entries if not any(word in e for word in ("$ORIGIN", "$LIB", "$PLATFORM"))]
    return list(dict.fromkeys(Path(os.path.realpath(Path(start, entry))) for entry in fixed))


def added_to(ready: ReadyStack, variable: str, start: str, rival: ReadyStack | None) -> list[Path]:
    """Returns the places on a stack's search path that neither its rival nor the node has."""
    theirs = _places(os.environ.get(variable, "") if variable == "PATH" else "", start)
    theirs += _places(os.defpath, start)
    theirs += _places(rival.program_env.get(variable, ""), start) if rival else []
    return [place for place in search_path(ready, variable, start) if place not in theirs]


def code_folders(ready: ReadyStack, start: str) -> list[Path]:
    """Returns the folders in which the stack offers programs, scripts and modules."""
    folders = [folder for name in _OF_CODE for folder in search_path(ready, name, start)]
    system = _places(os.defpath, start)
    folders = [folder for folder in folders if folder not in system]
    return [*folders, ready.installed.prefix] if ready.installed else folders


@contextmanager
def code_opened_in(folders: Sequence[Path]) -> Iterator[set[str]]:
    """Yields the set of files that get opened, like `opened_below`.

    A module counts also where Python has read only its cached bytecode.
    """
    caches, used = [bytecode_folder(), *images_folder().glob("*/bytecode")], set[str]()
    mirrors = [cache / folder.relative_to("/") for cache in caches for folder in folders]
    with opened_below([*folders, *mirrors, *_linked_from(folders)]) as opened:
        yield used
    # Python reads every package's metadata when it looks for plugins.
    in_cache = re.compile(f"^({'|'.join(re.escape(str(cache)) for cache in caches)})")
    used.update(in_cache.sub("", path) for path in opened if ".dist-info/" not in path)
    used.update(str(link) for link in _links_in(folders) if os.path.realpath(link) in opened)


def _links_in(folders: Iterable[Path]) -> list[Path]:
    return [path for folder in folders for path in folder.glob("*") if path.is_symlink()]


def _linked_from(folders: Iterable[Path]) -> list[Path]:
    return [Path(os.path.realpath(link)).parent for link in _links_in(folders) if link.is_file()]


def has_any(places: Iterable[Path], files: Collection[str]) -> bool:
    """Whether any of these files lies in one of the places, or is linked from there."""
    places = list(places)
    below = tuple(f"{place}/" for place in places)
    return any(f"{file}/".startswith(below) for file in files) or any(
        os.path.realpath(link) in files for link in _links_in(places)
    )


def unused_faults(
    ready: ReadyStack,
    rival: ReadyStack | None,
    benchmarks: Sequence[Benchmark],
    used: Collection[str],
) -> list[Fault]:
    """Returns a fault if the stack has packages or folders of its own, and none of them ran.

    `rival` is the other side, if there is one. What both sides have need not be used.
    """
    return [Fault(Code.STACK_UNUSED, text) for text in _unused(ready, rival, benchmarks, used)]


def _unused(
    ready: ReadyStack,
    rival: ReadyStack | None,
    benchmarks: Sequence[Benchmark],
    used: Collection[str],
) -> Iterator[str]:
    own_code = [benchmark.own for benchmark in benchmarks if benchmark.is_own_code]
    start = own_code[0].folder if own_code and own_code[0] else os.curdir
    installed, used = ready.installed, {*used, *_preloaded(ready, start)}
    has_packages = installed and not (
        rival and rival.installed and rival.installed.prefix == installed.prefix
    )
    if installed and has_packages and (own_code or installed.unpacked):
        # A build that leaves its product in the side's own temporary folder has used the stack.
        is_built = any(code and code.build for code in own_code)
        if not has_any([installed.prefix, *[ready.scratch] * is_built], used):
            yield f"nothing of {some(list(ready.stack.requested))} was run or loaded"

    variables = (*(_OF_CODE if own_code else ()), *(_OF_LINKER if rival else ()))
    added = {name: places for name in variables if (places := added_to(ready, name, start, rival))}
    missing = [name for name, places in added.items() if not any(map(os.path.exists, places))]
    if any(_exists_under_launcher(ready, place) for name in missing for place in added[name]):
        return  # It runs among other files than these, as in a container.
    for name in missing:
        yield f"its {name} names {added[name][0]}, which does not exist"
    if missing or not added or not rival or has_packages or _runs_apart(ready, rival):
        return
    if not has_any([place for places in added.values() for place in places], used):
        named = [f"{some(list(map(str, places)))} on its {name}" for name, places in added.items()]
        yield f"nothing from {' or '.join(named)} was run or loaded"


def _preloaded(ready: ReadyStack, start: str) -> list[str]:
    """Returns the files that every process loads. A worker takes some of them for Python's own."""
    folders = _places(ready.program_env.get("LD_LIBRARY_PATH", ""), start)
    names = ready.program_env.get("LD_PRELOAD", "").replace(":", " ").split()
    files = [Path(at, name) for name in names for at in ([start] if "/" in name else folders)]
    return [os.path.realpath(file) for file in files if os.access(file, os.R_OK)]


def _runs_apart(ready: ReadyStack, rival: ReadyStack) -> bool:
    """Whether the sides have another interpreter, image or driver, whatever their paths say."""
    ours, theirs = ((s.stack.python, s.stack.image, s.drivers.by_api) for s in (ready, rival))
    return ours != theirs


def _exists_under_launcher(ready: ReadyStack, place: Path) -> bool:
    launcher, python = ready.stack.launcher, ready.command.argv[len(ready.stack.launcher)]
    asking = [*launcher, python, "-ISc", "import os, sys; os.stat(sys.argv[1])", str(place)]
    return ready.stack.has_other_files and not (
        execute(asking, _LAUNCH_TIMEOUT, env=ready.command.env, inherit=False).failure
    )
