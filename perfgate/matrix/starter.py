"""Composes the commented matrix that `perfgate init` writes."""

import json
import re
from collections.abc import Sequence

from perfgate.matrix.hosts import Host
from perfgate.model.fingerprint import Device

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

policy:                           # these are the defaults
  tolerance: 5%                   # for the median and throughput
  p99_tolerance: 25%
  false_alarm: 1%                 # of clean gates
  budget: 90s                     # of measuring, for each device
  # benchmarks:
  #   launch.empty: {tolerance: 10%, limits: [p99 under 200us]}
"""
_INSTALLED = """
stacks:
  installed: {}                   # whichever driver this node has, so an upgrade needs no edit
  # To insist on one version: {expect: {driver: "550.*"}}
  # perfgate can also install one: {conda: [pocl-cpu=7.1]}

skus:"""
_WITHOUT_DRIVER = """
# No OpenCL device was found, so this gates two releases of a CPU driver that perfgate installs.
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


def starter_matrix(devices: Sequence[Device], host: Host) -> str:
    if not devices:
        old, new = (f"pip: [intel-opencl-rt=={v}]" for v in ("2026.1.0", "2026.1.1"))
        if host.arch != "x86_64":
            old, new = "conda: [pocl-cpu=5.0]", "conda: [pocl-cpu=6.0]"
        return _HEAD + _WITHOUT_DRIVER.format(old=old, new=new) + _TAIL

    lines = [_INSTALLED]
    names: list[str] = []
    for device in {(d.name, d.platform): d for d in devices}.values():
        # Some drivers put their own version, in brackets, into the device's name.
        model = re.sub(r"\s+\(.*\d.*\)$", "", device.name)
        selector = {
            "type": device.type,
            "name": _quoted(model),
            "platform": _quoted(device.platform),
        }
        if device.type == "cpu":
            del selector["name"]
        elif device.type == "custom":
            del selector["type"]
        names.append(_unique("cpu" if device.type == "cpu" else _slug(model) or "device", names))
        lines += [
            f"  {names[-1]}:  # {device.name}",
            f"    device: {{{', '.join(f'{key}: {value}' for key, value in selector.items())}}}",
            f'    opencl_c: "{device.opencl_c}"               # the least that will do',
            "    baseline: stored              # from `perfgate baseline accept`; or a stack",
            "    candidate: installed",
            "    suites: [default]             # or full",
            "    # requires: [cl_khr_fp64]",
            '    # nodes: ["gpu[01-40]"]       # elsewhere this SKU is left out',
        ]
    return _HEAD + "\n".join(lines) + "\n" + _TAIL
