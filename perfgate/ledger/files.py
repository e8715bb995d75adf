"""Digests of the files behind a result: packages, stored baselines, and what each node loaded."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from perfgate.ledger.definitions import digest_of
from perfgate.measure.stacks.cache import cache_root, source_digest
from perfgate.measure.stacks.images.digests import image_digest
from perfgate.measure.stacks.packages.sources import sha256_of
from perfgate.model.findings import Code
from perfgate.model.fingerprint import Fingerprint
from perfgate.model.pair import serial_of
from perfgate.model.plan import Plan, Stack
from perfgate.model.record import Loaded
from perfgate.model.run import Measurement
from perfgate.node.probes.host import host_name
from perfgate.node.probes.libraries import signature
from perfgate.store.baselines import file_name

UNKNOWN = ""  # The file is a URL, or is not on this machine.
UNSETTLED = "unsettled"  # It changed during the command, or the nodes had different ones.
_DIGITS = 16
_LIBRARY_DIGITS = 12


class FileState(NamedTuple):
    """A package file at one moment. The signature shows a change that was undone again."""

    digest: str = UNKNOWN
    signature: str = ""


def package_paths(stack: Stack) -> list[Path | None]:
    """Returns the stack's package files, with None for a URL, or its image, wheels and trees."""
    files = [None if file.is_url else Path(file.location) for file in stack.files]
    files += [stack.image_path] if stack.image_path else []
    return [*files, *(Path(name) for name in sorted(stack.pip) if name.startswith("/"))]


def package_states(stack: Stack) -> tuple[FileState, ...]:
    if stack.image_path:
        try:
            return (FileState(image_digest(stack.image_path)[:_DIGITS]),)
        except OSError:
            return (FileState(),)
    return tuple(_state_of(path) if path else FileState() for path in package_paths(stack))


def _state_of(path: Path) -> FileState:
    try:
        if path.is_dir():  # A build writes into a source tree, so its signature says nothing.
            return FileState(source_digest(path)[:_DIGITS])
        return FileState(sha256_of(path)[:_DIGITS], signature(str(path)))
    except OSError:
        return FileState()


def installed_digests(
    stack: Stack, before: tuple[FileState, ...], measurements: Iterable[Measurement]
) -> tuple[str, ...]:
    """Returns the digest of each package as it was measured.

    A node says what it has unpacked. Of any other file it is only known that it has not changed
    since `before`.
    """
    digests = [
        then.digest if then == now else UNSETTLED
        for then, now in zip(before, package_states(stack), strict=True)
    ]
    records = [side.stack for side in measurements if side.stack]
    unpacked = [[f.sha256 for f in r.unpacking.contents] for r in records if r.unpacking]
    if stack.image_path and digests != [UNSETTLED]:
        unpacked = [[record.image.digest] for record in records if record.image]
    for position, copies in enumerate(zip(*unpacked, strict=True)):
        first, *others = {copy[:_DIGITS] for copy in copies}
        digests[position] = UNSETTLED if others else first
    return tuple(digests)


def stored_paths(plan: Plan, sku: str) -> list[Path]:
    return sorted(plan.baselines.glob(f"{file_name(sku)}/*.json"))


def stored_digests(plan: Plan, sku: str) -> dict[str, str]:
    """Returns a digest for each of the SKU's stored baselines, without the white space."""
    digests = {}
    for path in stored_paths(plan, sku):
        with suppress(OSError):  # A gate that needs the file says what is wrong with it.
            content = b"".join(path.read_bytes().split())
            digests[path.stem] = hashlib.sha256(content).hexdigest()[:_DIGITS]
    return digests


def stored_of_nodes(digests: dict[str, str], nodes: Collection[str]) -> dict[str, str]:
    """Returns the nodes' own baselines, or all of them if a node has to borrow another's."""
    starts = tuple(file_name(f"{node}-") for node in nodes)
    if not all(any(name.startswith(start) for name in digests) for start in starts):
        return digests
    return {name: digest for name, digest in digests.items() if name.startswith(starts)}


def digest_on_disk(path: str) -> str | None:
    try:
        return sha256_of(Path(path))[:_LIBRARY_DIGITS]
    except OSError:
        return None


def loaded_by_node(measurements: Iterable[Measurement]) -> dict[str, Loaded]:
    """Returns what each node's first device loaded, but for a kept copy or a missed pin."""
    found: dict[str, Loaded] = {}
    setups: dict[str, list[dict[str, str]]] = defaultdict(list)
    for measurement in measurements:
        node, is_copy = measurement.target.node, measurement.stack and measurement.stack.kept
        is_other = is_copy or any(fault.code is Code.PIN_MISMATCH for fault in measurement.faults)
        if node and measurement.fingerprint and not is_other:
            setups[node].append(measurement.fingerprint.setup)
            if node not in found:
                found[node] = _loaded(measurement.fingerprint, is_here=node == host_name())
        if node and node in found and (card := serial_of(measurement)):
            found[node] = replace(found[node], cards=(*found[node].cards, card))
    return {node: replace(found[node], setup=_setup_digests(setups[node])) for node in found}


def _setup_digests(setups: Iterable[dict[str, str]]) -> dict[str, str]:
    """Returns a digest of the values that each fact of the setup has on a node's devices.

    A module's many parameters share one. Its key tells which of them could be read.
    """
    parts: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for setup in setups:
        for name, value in setup.items():
            parts[name.partition(".")[0]].add((name, value))
    digests = {}
    for part, facts in parts.items():
        names = sorted({name for name, _ in facts})
        key = part if names == [part] else f"{part}.{digest_of(names)[:8]}"
        digests[key] = digest_of(sorted(facts))[:8]
    return digests


def _loaded(fingerprint: Fingerprint, is_here: bool) -> Loaded:
    libraries = [
        library
        for library in (*fingerprint.libraries, *fingerprint.of_programs)
        if library.sha256 and library.role not in ("loader", "support") and not library.is_of_python
    ]
    on_disk = {
        library.path: library.sha256[:_LIBRARY_DIGITS]
        for library in libraries
        # The cache drops stacks, and a container or a rolled-back node has other files.
        if is_here
        and not fingerprint.image
        and not Path(library.path).is_relative_to(cache_root())
        and digest_on_disk(library.path) == library.sha256[:_LIBRARY_DIGITS]
    }
    return Loaded(
        fingerprint.device.driver,
        fingerprint.os_kernel,
        digest_of((fingerprint.modules, fingerprint.firmware)),
        {library.name: library.sha256[:_LIBRARY_DIGITS] for library in libraries},
        on_disk,
        release=fingerprint.rocm and f"ROCm {fingerprint.rocm}",
        image=fingerprint.image and fingerprint.image[:_DIGITS],
    )
