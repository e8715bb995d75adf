"""Learns from the log of NCCL or RCCL which network they have chosen, since no call tells that."""

import re
from pathlib import Path

from perfgate.model.profile import Network

_NAME = "nccl-log"
_CHANNEL = re.compile(r"\[(?:send|receive)\] via NET/([^/\n]+)/\d+(?:\(\d+\))?(/GDRDMA)?")
# Libfabric's plugin keeps its name when it finds no card, and takes a provider of sockets.
_OVER_SOCKETS = re.compile(r"(?i)NET/OFI Selected provider is (tcp|sockets)\b")


def logging_to(folder: Path) -> dict[str, str]:
    """Returns the variables under which each process logs how it connects, and nothing later."""
    for file in folder.glob(f"{_NAME}.*"):
        file.unlink()
    name = str(folder / f"{_NAME}.%p")
    return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_DEBUG_FILE": name}


def _logs(folder: Path) -> str:
    return "\n".join(file.read_text(errors="replace") for file in folder.glob(f"{_NAME}.*"))


def warnings_in(folder: Path) -> str:
    """Returns the last warnings, which the processes would else have printed."""
    return "\n".join(re.findall(r"(?m)^.*NCCL WARN.*$", _logs(folder))[-10:])


def network_in(folder: Path) -> Network | None:
    """Returns what the channels between nodes go through, if any were logged."""
    logs = _logs(folder)
    if not (channels := _CHANNEL.findall(logs)):
        # In a rack whose nodes share NVLink, no channel needs a network card.
        return Network("MNNVL", is_rdma=True, is_direct=True) if "via P2P/MNNVL" in logs else None
    names = sorted({name for name, _ in channels})
    provider = _OVER_SOCKETS.search(logs)
    return Network(
        ", ".join(names) + (f" over {provider[1]}" if provider else ""),
        is_rdma="Socket" not in names and not provider,
        is_direct=all(direct for _, direct in channels),
    )
