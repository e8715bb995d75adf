"""The matrix's fleet and canary, and each SKU's nodes."""

import re
from typing import Any

from perfgate.matrix.document import Document
from perfgate.matrix.hosts import expand_nodes
from perfgate.matrix.schema import Matrix, SkuSection
from perfgate.matrix.values import SHELL_OPERATORS, Section
from perfgate.model.errors import suggest
from perfgate.model.fleet import Canary, Fleet, NodeQuery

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
    return Fleet(**_given(matrix.fleet))


def build_canary(document: Document, matrix: Matrix) -> Canary:
    hooks = {name: tuple(argv) for name, argv in matrix.canary.hooks if argv}
    for name, argv in hooks.items():
        for operator in SHELL_OPERATORS.intersection(argv):
            problem = f"the {name} hook has `{operator}`, and no shell runs it"
            raise document.error(("canary", "hooks", name), problem, "Put it into a script.")
        for word in re.findall(r"(?<!\$)\{(\w+)\}", " ".join(argv)):
            if word not in PLACEHOLDERS:
                problem = f"the {name} hook has {{{word}}}, which is never filled in"
                raise document.error(
                    ("canary", "hooks", name), problem, suggest(word, PLACEHOLDERS)
                )
    given: dict[str, Any] = _given(matrix.canary) | {"hooks": hooks}
    return Canary(**given)


def sku_nodes(
    document: Document, matrix: Matrix, name: str, section: SkuSection
) -> tuple[tuple[str, ...], NodeQuery | None]:
    try:
        nodes = [node for pattern in section.nodes for node in expand_nodes(pattern)]
    except ValueError as error:
        remedy = 'List host names, with ranges in quotes: ["gpu[01-40]", login1].'
        raise document.error(("skus", name, "nodes"), str(error), remedy) from None
    query = {key: value for key in _TRANSPORT_OF if (value := getattr(section, key))}
    for key in query:
        if not matrix.fleet or matrix.fleet.transport != _TRANSPORT_OF[key]:
            remedy = f"Add `fleet: {{transport: {_TRANSPORT_OF[key]}}}`, or list `nodes`."
            problem = f"SKU '{name}' has a `{key}`, which is for {_TRANSPORT_OF[key]}"
            raise document.error(("skus", name, key), problem, remedy)
    return tuple(dict.fromkeys(nodes)), NodeQuery(**query) if query else None
