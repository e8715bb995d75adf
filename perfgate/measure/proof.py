"""The record that the selftest has passed on a card, for one API."""

import hashlib
from pathlib import Path

from platformdirs import user_data_path

from perfgate.model.fingerprint import Device
from perfgate.node.probes.host import device_model, host_name
from perfgate.store.files import write_atomically
from perfgate.version import __version__

_CONTENT = b'{"format": "perfgate-proof", "version": 1}\n'


def _path(device: Device) -> Path:
    """Returns the file of this device's proof.

    A home folder may be shared by many nodes, and a new perfgate must prove itself again.
    """
    place = device.serial or host_name()
    subject = "\n".join([place, device.api, device_model(device), __version__])
    name = hashlib.sha256(subject.encode()).hexdigest()[:32]
    return user_data_path("perfgate") / "proofs" / f"{name}.json"


def is_proven(device: Device) -> bool:
    return _path(device).is_file()


def record_proof(device: Device, has_passed: bool) -> None:
    if has_passed:
        write_atomically({_path(device): _CONTENT})
    elif is_proven(device):
        _path(device).unlink()
