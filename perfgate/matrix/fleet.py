"""Builds the matrix's fleet and canary sections, and finds each SKU's nodes."""

import re
from typing import Any

from perfgate.matrix.document import Document
from perfgate.matrix.hosts import expand_nodes
from perfgate.matrix.schema import Matrix, SkuSection
from perfgate.matrix.values import Section, shell_operator_in
from perfgate.model.errors import suggest
from perfgate.model.fleet import Canary, Fleet, NodeQuery

MAX_NODES_IN_ALL = 300_000  # A node counts once for each of its SKUs.
PLACEHOLDERS = ("node", "sku", "stack")
_TRANSPORT_OF = {"partition": "slurm", "feature": "slurm", "label": "kubernetes"}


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
        remedy = "Give both or neither; docs/fleet.md shows how to build the image."
        raise document.error(("fleet", "image"), problem, remedy)
    if matrix.fleet.pod and matrix.fleet.transport != "kubernetes":
        problem = "a `pod` is for the kubernetes transport"
        raise document.error(("fleet", "pod"), problem, "Remove it, or change the transport.")
    return Fleet(**_given(matrix.fleet), kept_drivers=kept_drivers(document, matrix))


def kept_drivers(document: Document, matrix: Matrix) -> str | None:
    """A path that starts with ~ is left for each node to fill in."""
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
    """Each SKU's `nodes`, with the ranges written out."""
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
    """What to ask the scheduler for the SKU's nodes, if they are not listed."""
    query = {key: value for key in _TRANSPORT_OF if (value := getattr(section, key))}
    for key in query:
        if not matrix.fleet or matrix.fleet.transport != _TRANSPORT_OF[key]:
            remedy = f"Add `fleet: {{transport: {_TRANSPORT_OF[key]}}}`, or list `nodes`."
            problem = f"SKU '{name}' has a `{key}`, which is for {_TRANSPORT_OF[key]}"
            raise document.error(("skus", name, key), problem, remedy)
    return NodeQuery(**query) if query else None
