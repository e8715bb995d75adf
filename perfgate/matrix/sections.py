"""Builds the parts of a plan from a matrix's package files, policy, waivers, fleet and canary."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from glob import iglob
from typing import Any
from urllib.parse import unquote, urlsplit

from perfgate.matrix.document import Document, Location
from perfgate.matrix.hosts import expand_nodes
from perfgate.matrix.schema import (
    Matrix,
    RulesSection,
    SkuPolicySection,
    SkuSection,
    StackSection,
    WaiverSection,
)
from perfgate.matrix.values import Section, shell_operator_in
from perfgate.model.errors import InputError, Place, suggest
from perfgate.model.findings import Code, Trait
from perfgate.model.fingerprint import TORCH
from perfgate.model.fleet import Canary, Fleet, NodeQuery
from perfgate.model.metrics import kind_of
from perfgate.model.package_file import PACKAGE_KINDS, PackageFile
from perfgate.model.policy import Override, Policy, SkuPolicy, Waiver

_CHECKSUM = re.compile(r"(.+?)\s*#(sha\d*|md5)(?:sum)?\s*[=:]\s*(.*)", re.IGNORECASE | re.DOTALL)
# YAML reads what follows a space and a # as a comment, which would drop a checksum unseen.
_COMMENTED_OUT = r"""['"]?[ \t]+#(?i:sha256)="""
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*)://")
_RULES = set(RulesSection.model_fields)
_SETTINGS = set(SkuPolicySection.model_fields) - _RULES - {"benchmarks"}
MAX_NODES_IN_ALL = 300_000  # A node counts once for each of its SKUs.
PLACEHOLDERS = ("node", "sku", "stack")
_TRANSPORT_OF = {"partition": "slurm", "feature": "slurm", "label": "kubernetes"}


def package_files(
    document: Document, at: Location, section: StackSection, anchored: Callable[[str], str]
) -> tuple[PackageFile, ...]:
    """Returns the stack's files, each once. `anchored` makes a path relative to the matrix."""
    files: dict[str, PackageFile] = {}
    for kind in PACKAGE_KINDS:
        for index, entry in enumerate(getattr(section, kind)):
            place = document.place(*at, kind, index)
            try:
                if re.search(re.escape(entry) + _COMMENTED_OUT, document.text):
                    raise ValueError("the space before its # turns the checksum into a comment")
                location, sha256 = _split_checksum(entry.strip())
                locations = _locations(location, anchored)
                if sha256 and len(locations) > 1:
                    raise ValueError(f"it has one checksum for {len(locations)} files")
            except ValueError as error:
                remedy = (
                    "Write a path or an http(s) URL, and then #sha256=HEX if you want a checksum."
                )
                raise InputError(f"cannot use '{entry}': {error}", remedy, place) from None
            for path in locations:
                if sha256 or path not in files:
                    files[path] = PackageFile(kind, path, sha256)
    return tuple(files.values())


def _split_checksum(entry: str) -> tuple[str, str]:
    found = _CHECKSUM.fullmatch(entry)
    if not found:
        if _SCHEME.match(entry) and re.search(r"#[^/@]*$", entry):
            raise ValueError("what follows its # is no checksum")
        return entry, ""
    location, algorithm, digest = found.groups()
    if algorithm.lower() != "sha256" or not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
        raise ValueError("its checksum is not a SHA-256 of 64 hexadecimal digits")
    return location, digest.lower()


def _locations(location: str, anchored: Callable[[str], str]) -> list[str]:
    """Returns a URL as it is, and the paths that a path or a glob stands for."""
    scheme = _SCHEME.match(location)
    if scheme and scheme[1].lower() in ("http", "https"):
        if not re.fullmatch(r"\w+://[^/\s]+/.+", location):
            raise ValueError("it needs a host and a file")
        return [location]
    if scheme and scheme[1].lower() != "file":
        raise ValueError(f"perfgate cannot download by {scheme[1]}")
    if scheme:
        location = unquote(urlsplit(location).path)
    path = anchored(location)
    if os.path.lexists(path):
        return [path]
    # The matrix's own folder is no part of the glob. What matches nothing fails on install.
    pattern = os.path.expanduser(location)  # noqa: PTH111
    matches = list(iglob(pattern, root_dir=anchored(".")))  # noqa: PTH207
    return sorted(map(anchored, matches)) or [path]


def _stated_rules(section: RulesSection, keys: set[str]) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(section, key)) is not None}


def _layered(base: SkuPolicy, section: SkuPolicySection) -> SkuPolicy:
    overrides = tuple(
        Override(
            glob,
            **_stated_rules(override, _RULES),
            metrics=None if override.metrics is None else tuple(override.metrics),
            limits=tuple(override.limits),
        )
        for glob, override in section.benchmarks.items()
    )
    rules = replace(base.rules, **_stated_rules(section, _RULES))
    return replace(
        base,
        rules=rules,
        overrides=base.overrides + overrides,
        may_stretch=base.may_stretch and section.budget in (None, SkuPolicy.budget),
        **_stated_rules(section, _SETTINGS),
    )


def _of_sku(default: SkuPolicy, matrix: Matrix, name: str) -> SkuPolicy:
    """Returns a SKU's policy. Every round of torch's pays for its import, so it gets more time."""
    sku = matrix.skus[name]
    policy = _layered(default, sku.policy)
    stacks = [matrix.stacks[stack] for stack in sku.candidate or () if stack in matrix.stacks]
    if policy.may_stretch and any(stack.backend == TORCH for stack in stacks):
        return replace(policy, budget=2 * policy.budget)
    return policy


def build_policy(document: Document, matrix: Matrix) -> Policy:
    default = _layered(SkuPolicy(), matrix.policy)
    waivers = [_waiver(document, matrix, n, section) for n, section in enumerate(matrix.waivers)]
    return Policy(
        false_alarm=matrix.policy.false_alarm,
        false_pass=matrix.policy.false_pass,
        default=default,
        skus={name: _of_sku(default, matrix, name) for name in matrix.skus},
        waivers=tuple(waivers),
    )


def _waiver(document: Document, matrix: Matrix, index: int, section: WaiverSection) -> Waiver:
    location = ("waivers", index)
    keys = section.model_dump(exclude_none=True).keys() - {"reason", "expires", "sku"}
    slowdown = section.ceiling and keys - {"metric"} == {"benchmark", "ceiling"}
    if not slowdown and keys not in ({"capability"}, {"benchmark", "fault"}):
        remedy = "Give it a `benchmark` with a `ceiling` or a `fault`, or else a `capability`."
        raise document.error(location, "this waiver does not say what it accepts", remedy)
    waivable = [code.value for code in Code if code.has(Trait.WAIVABLE)]
    if section.fault and section.fault not in waivable:
        problem = f"'{section.fault}' is no fault that a waiver can cover"
        raise document.error((*location, "fault"), problem, suggest(section.fault, waivable))
    in_bytes = kind_of(section.metric or "median").tolerates_bytes
    if slowdown and in_bytes != document.spellings[*location, "ceiling"].strip().endswith("B"):
        remedy = "Give a size for one `metric` that is a leak or a footprint, else a percentage."
        raise document.error((*location, "ceiling"), "this ceiling has the wrong unit", remedy)
    if matrix.skus and not any(fnmatchcase(name, section.sku) for name in matrix.skus):
        problem = f"the waiver's sku '{section.sku}' matches no SKU"
        raise document.error((*location, "sku"), problem, suggest(section.sku, matrix.skus))
    return Waiver(**section.model_dump(exclude_none=True))


def benchmark_globs(document: Document, matrix: Matrix) -> Iterator[tuple[str, Place]]:
    """Returns each glob by which a rule or a waiver names benchmarks, and where it stands."""
    for glob in matrix.policy.benchmarks:
        yield glob, document.place("policy", "benchmarks", glob)
    for name, sku in matrix.skus.items():
        for glob in sku.policy.benchmarks:
            yield glob, document.place("skus", name, "policy", "benchmarks", glob)
    for index, waiver in enumerate(matrix.waivers):
        if waiver.benchmark:
            yield waiver.benchmark, document.place("waivers", index, "benchmark")


def _given(section: Section) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in section
        if value is not None
    }


def build_fleet(document: Document, matrix: Matrix) -> Fleet | None:
    if matrix.fleet is None:
        return None
    if (matrix.fleet.transport == "kubernetes") != bool(matrix.fleet.image):
        problem = "an `image` is for the kubernetes transport, which needs one"
        remedy = "Give both or neither; docs/nodes.md shows how to build the image."
        raise document.error(("fleet", "image"), problem, remedy)
    if matrix.fleet.pod and matrix.fleet.transport != "kubernetes":
        problem = "a `pod` is for the kubernetes transport"
        raise document.error(("fleet", "pod"), problem, "Remove it, or change the transport.")
    return Fleet(**_given(matrix.fleet), kept_drivers=kept_drivers(document, matrix))


def kept_drivers(document: Document, matrix: Matrix) -> str | None:
    """Returns the folder of kept drivers. A leading ~ is left for each node to fill in."""
    folder = matrix.kept_drivers
    if folder is None or folder.startswith("~"):
        return folder
    return str(document.path.parent.resolve() / folder)


def build_canary(document: Document, matrix: Matrix) -> Canary:
    hooks = {name: tuple(argv) for name, argv in matrix.canary.hooks if argv}
    for name, argv in hooks.items():
        location = ("canary", "hooks", name)
        if operator := shell_operator_in(argv):
            problem = f"the {name} hook has `{operator}`, and no shell runs it"
            raise document.error(location, problem, "Put it into a script.")
        for word in re.findall(r"(?<!\$)\{(\w+)\}", " ".join(argv)):
            if word not in PLACEHOLDERS:
                problem = f"the {name} hook has {{{word}}}, which is never filled in"
                raise document.error(location, problem, suggest(word, PLACEHOLDERS))
    given: dict[str, Any] = _given(matrix.canary) | {"hooks": hooks}
    return Canary(**given)


def listed_nodes(document: Document, matrix: Matrix) -> dict[str, tuple[str, ...]]:
    """Returns each SKU's `nodes`, with the ranges written out."""
    listed, total = {}, 0
    for name, section in matrix.skus.items():
        location = ("skus", name, "nodes")
        try:
            nodes = expand_nodes(*section.nodes)
        except ValueError as error:
            remedy = 'List host names, with ranges in quotes: ["gpu[01-40]", login1].'
            raise document.error(location, str(error), remedy) from None
        total += len(nodes)
        if total > MAX_NODES_IN_ALL:
            problem = f"the SKUs list more than {MAX_NODES_IN_ALL:,} nodes in all"
            raise document.error(location, problem, "Check their ranges, or split the matrix.")
        listed[name] = tuple(dict.fromkeys(nodes))
    return listed


def node_query(
    document: Document, matrix: Matrix, name: str, section: SkuSection
) -> NodeQuery | None:
    """Returns what to ask the scheduler for the SKU's nodes, if they are not listed."""
    query = {key: value for key in _TRANSPORT_OF if (value := getattr(section, key))}
    for key in query:
        if not matrix.fleet or matrix.fleet.transport != _TRANSPORT_OF[key]:
            remedy = f"Add `fleet: {{transport: {_TRANSPORT_OF[key]}}}`, or list `nodes`."
            problem = f"SKU '{name}' has a `{key}`, which is for {_TRANSPORT_OF[key]}"
            raise document.error(("skus", name, key), problem, remedy)
    return NodeQuery(**query) if query else None
