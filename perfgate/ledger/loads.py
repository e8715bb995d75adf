"""Reduces fingerprints to what each node loaded, so that a later change of it can be named."""

from collections.abc import Iterable
from pathlib import Path

from perfgate.ledger.definitions import digest_of
from perfgate.measure.stacks.cache import cache_root
from perfgate.measure.stacks.packages.sources import sha256_of
from perfgate.model.findings import Code
from perfgate.model.fingerprint import Fingerprint
from perfgate.model.record import Loaded
from perfgate.model.run import Measurement
from perfgate.node.probes.host import host_name

_DIGITS = 12


def digest_on_disk(path: str) -> str | None:
    try:
        return sha256_of(Path(path))[:_DIGITS]
    except OSError:
        return None


def loaded_by_node(measurements: Iterable[Measurement]) -> dict[str, Loaded]:
    """A node's first device stands for it. A kept copy or a missed pin is not the stack's load."""
    found = {}
    for one in measurements:
        node, is_copy = one.target.node, one.stack and one.stack.kept
        is_other = is_copy or any(fault.code is Code.PIN_MISMATCH for fault in one.faults)
        if node and node not in found and one.fingerprint and not is_other:
            found[node] = _loaded(one.fingerprint, is_here=node == host_name())
    return found


def _loaded(fingerprint: Fingerprint, is_here: bool) -> Loaded:
    libraries = [
        one
        for one in (*fingerprint.libraries, *fingerprint.of_programs)
        if one.sha256 and one.role not in ("loader", "support") and not one.is_of_python
    ]
    on_disk = {
        one.path: one.sha256[:_DIGITS]
        for one in libraries
        # The cache drops stacks, and a container or a rolled-back node has other files.
        if is_here
        and not Path(one.path).is_relative_to(cache_root())
        and digest_on_disk(one.path) == one.sha256[:_DIGITS]
    }
    return Loaded(
        fingerprint.device.driver,
        fingerprint.os_kernel,
        digest_of((fingerprint.modules, fingerprint.firmware)),
        {one.name: one.sha256[:_DIGITS] for one in libraries},
        on_disk,
    )
