"""Composes the commented matrix that `perfgate init` writes."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from perfgate.matrix.hosts import Host
from perfgate.model.fingerprint import TORCH, Device
from perfgate.model.plan import DeviceSelector, Stack

SCHEMA_FILE = "matrix.schema.json"
_HEAD = f"""\
# yaml-language-server: $schema={SCHEMA_FILE}
version: 1
"""
_TAIL = """
# Your own kernels run beside the built-in suites:
# benchmarks:
#   my-scale:
#     source: scale.cl            # relative to this file
#     kernel: scale
#     global: [1048576]
#     args: [{buffer: float32, count: 1048576}, {int32: 7}]

policy:
  tolerance: 5%                   # for the median and throughput
  p99_tolerance: 25%
  # A reboot alone shifts the host's overheads (launches, small copies, allocation, builds) by
  # several percent. So they get these two where stored numbers decide, and never in a duel.
  overhead_tolerance: 25%
  overhead_p99_tolerance: 100%
  false_alarm: 1%                 # of clean gates
  # budget: 5min                  # of measuring, for each device; the default can stretch
  # benchmarks:
  #   launch.empty: {tolerance: 10%, limits: [p99 under 200us]}
"""
_INSTALLED = """
stacks:                           # whichever driver this node has, so an upgrade needs no edit
{stacks}
  # To insist on one version: {{expect: {{driver: "550.*"}}}}
  # perfgate can also install one: {{conda: [pocl-cpu=7.1]}}

skus:"""
_WITHOUT_DRIVER = """
# No device was found, so this gates two releases of a CPU driver that perfgate installs.
stacks:
  old: {{{old}}}
  new: {{{new}}}

skus:
  cpu:
    device: {{type: cpu}}           # also vendor and name
    baseline: old
    candidate: new
    suites: [default]             # or full
"""


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", re.sub(r"\((r|tm)\)", "", text.lower())).strip("-.")[:48]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _unique(name: str, taken: Sequence[str]) -> str:
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 3))
    return next(option for option in (name, *numbered) if option not in taken)


@dataclass(frozen=True)
class StarterSku:
    """The devices of one model under one stack, and the selector that picks them."""

    name: str
    stack: Stack
    selector: DeviceSelector
    devices: tuple[Device, ...]


def _without_brackets(name: str) -> str:
    """Drivers put their own version, or a word such as `discrete`, into brackets after a name."""
    return re.sub(r"\s+\([^()]*\)$", "", name)


def _selector(device: Device, listed: Sequence[Device]) -> DeviceSelector:
    """Selects a device, if it can, by only what a new driver leaves as it is."""
    if device.type == "cpu":
        return DeviceSelector("cpu", platform=device.platform)
    kind = None if device.type == "custom" else device.type
    if device.pci_id:
        selector = DeviceSelector(kind, pci_id=device.pci_id)
    else:
        selector = DeviceSelector(kind, name=_without_brackets(device.name))
    # Two drivers may serve one card, as ROCm and Mesa do.
    if any(other.pci == device.pci and other.platform != device.platform for other in listed):
        return replace(selector, platform=_without_brackets(device.platform))
    return selector


def starter_skus(found: Sequence[tuple[Stack, Sequence[Device]]]) -> list[StarterSku]:
    """Returns one SKU for each model under each stack. Beside a GPU, the CPU gets none."""
    has_gpu = any(device.type != "cpu" for _, listed in found for device in listed)
    skus: list[StarterSku] = []
    for stack, listed in found:
        wanted = [device for device in listed if device.type != "cpu" or not has_gpu]
        by_selector: dict[DeviceSelector, list[Device]] = {}
        for device in wanted:
            by_selector.setdefault(_selector(device, wanted), []).append(device)
        for selector, devices in by_selector.items():
            model = _without_brackets(devices[0].name).partition(":")[0]
            name = "cpu" if selector.type == "cpu" else _slug(model) or "device"
            if stack.backend != "opencl":
                name += f"-{stack.name}"
            name = _unique(name, [sku.name for sku in skus])
            skus.append(StarterSku(name, stack, selector, tuple(devices)))
    return skus


def _stack_line(stack: Stack) -> str:
    settings = [f"icd: {_quoted(stack.icd)}"] if stack.icd else []
    if stack.backend != "opencl":
        settings.append(f"backend: {stack.backend}")
    if stack.python:
        settings.append(f"python: {_quoted(stack.python)}")
    return f"  {stack.name}: {{{', '.join(settings)}}}"


def _sku_lines(sku: StarterSku) -> list[str]:
    first, given = sku.devices[0], {k: v for k, v in vars(sku.selector).items() if v}
    keys = (f"{key}: {value if key == 'type' else _quoted(value)}" for key, value in given.items())
    many = f"{len(sku.devices)} x " if len(sku.devices) > 1 else ""
    lines = [f"  {sku.name}:  # {many}{first.name}", f"    device: {{{', '.join(keys)}}}"]
    if first.opencl_c:
        lines.append(f'    opencl_c: "{first.opencl_c}"               # the least that will do')
    return [
        *lines,
        "    baseline: stored              # from `perfgate baseline accept`; or a stack",
        f"    candidate: {sku.stack.name}",
        *(
            ["    suites: [default, ai]"]
            if sku.stack.backend == TORCH
            else ["    suites: [default]             # or full", "    # requires: [cl_khr_fp64]"]
        ),
        '    # nodes: ["gpu[01-40]"]       # elsewhere this SKU is left out',
    ]


def starter_matrix(skus: Sequence[StarterSku], host: Host) -> str:
    if not skus:
        old, new = (f"pip: [intel-opencl-rt=={v}]" for v in ("2026.1.0", "2026.1.1"))
        if host.arch != "x86_64":
            old, new = "conda: [pocl-cpu=5.0]", "conda: [pocl-cpu=6.0]"
        return _HEAD + _WITHOUT_DRIVER.format(old=old, new=new) + _TAIL
    stacks = "\n".join(dict.fromkeys(_stack_line(sku.stack) for sku in skus))
    lines = [_INSTALLED.format(stacks=stacks)]
    lines += [line for sku in skus for line in _sku_lines(sku)]
    return _HEAD + "\n".join(lines) + "\n" + _TAIL
