"""Lists what is known of each side's stack, so that reports can show what differs."""

from collections.abc import Mapping
from dataclasses import dataclass

from perfgate.model.baseline import Baseline
from perfgate.model.fingerprint import HOST
from perfgate.model.pair import Pair, Reference
from perfgate.model.profile import least_network
from perfgate.scrubber.digests import differing, same

_OF_SETUP = "node's "


@dataclass(frozen=True)
class Fact:
    """One property of a stack, such as a library's digest, on each side."""

    name: str
    baseline: str | None
    candidate: str | None

    @property
    def changed(self) -> bool:
        return not same(self.baseline, self.candidate)


def facts_of(side: Reference | None) -> dict[str, str]:
    facts = dict(side.context) if side else {}
    if side and (loaded := side.fingerprint):
        device = loaded.device
        facts |= {
            "device": device.name,
            "platform": device.platform,
            "driver": device.driver,
            "API": device.api,
            "OS kernel": loaded.os_kernel,
        }
        if device.api == HOST:
            facts = {name: fact for name, fact in facts.items() if fact and name != "API"}
        facts |= {"OpenCL C": device.opencl_c} if device.opencl_c else {}
        facts |= {f"module {name}": version for name, version in loaded.modules.items()}
        facts |= {"firmware": loaded.firmware} if loaded.firmware else {}
        facts |= {"ROCm": loaded.rocm} if loaded.rocm else {}
        facts |= {f"system package {name}": v for name, v in loaded.packages.items()}
    if side and side.stack:
        facts |= {"revision": side.stack.revision} if side.stack.revision else {}
        facts |= {"allocation": side.stack.allocation} | side.stack.settings
        facts |= {f"env.{name}": value for name, value in side.stack.of_site.items()}
        if image := side.stack.image:
            facts |= {"image": image.name, "image digest": f"sha256 {image.digest[:12]}"}
        facts |= {f"package {name}": v for name, v in sorted(side.stack.packages.items())}
    if side and (loaded := side.fingerprint):
        facts |= {name: f"{limit:,}" for name, limit in loaded.device.limits.items()}
        for library in sorted(loaded.libraries, key=lambda one: one.role == "support"):
            stem = library.name.partition(".so")[0]
            facts[f"{library.role} library {stem}"] = f"sha256 {library.sha256[:12]}"
        for library in sorted(loaded.of_programs, key=lambda one: one.role == "support"):
            kind = "file" if library.role == "support" else library.role
            digest = f"sha256 {library.sha256[:12]}" if library.sha256 else "present"
            facts[f"program's {kind} {library.name.partition('.so')[0]}"] = digest
        facts |= loaded.runtime
        facts |= {f"{_OF_SETUP}{name}": value for name, value in loaded.setup.items()}
        facts |= dict.fromkeys(loaded.device.extensions, "present")
    return facts


def _is_unknown(name: str, before: Mapping[str, str], after: Mapping[str, str]) -> bool:
    """Returns whether this is a fact that an earlier release, or another user, could not read."""
    return name.startswith((_OF_SETUP, "ROCm")) and (name in before) != (name in after)


def changed_facts(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [name for name in differing(before, after) if not _is_unknown(name, before, after)]


def stack_facts(pair: Pair) -> list[Fact]:
    before, after = facts_of(pair.baseline), facts_of(pair.candidate)
    return [
        Fact(name, before.get(name), after.get(name))
        for name in before | after
        if not (before and after and _is_unknown(name, before, after))
    ]


def _fabric_of(side: Reference | None) -> dict[str, str]:
    if isinstance(side, Baseline):  # It keeps no partners.
        facts, setups = {}, [its.profile.setup for its in side.benchmarks.values() if its.profile]
    else:
        results = side.results if side else ()
        partners = dict.fromkeys(node for result in results for node in result.partners)
        facts = {"partners": ", ".join(partners)} if partners else {}
        setups = [result.setup for result in results]
    if network := least_network(setup.network for setup in setups if setup):
        kind = "GPUDirect RDMA" if network.is_direct else "RDMA" if network.is_rdma else "no RDMA"
        facts["transport"] = f"{network.name} ({kind})"
    return facts


def fabric_facts(pair: Pair) -> list[Fact]:
    """Returns with which nodes each side ran, and over what. These are no part of its stack."""
    before, after = _fabric_of(pair.baseline), _fabric_of(pair.candidate)
    return [Fact(name, before.get(name), after.get(name)) for name in after | before]
