"""The rules on the source that the linters do not check."""

import ast

from tests.conftest import ROOT

SOURCES = sorted((ROOT / "perfgate").rglob("*.py"))


def test_every_module_and_public_class_opens_with_a_sentence():
    lacking = []
    for path in SOURCES:
        module = ast.parse(path.read_text())
        classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
        for node in [module, *(one for one in classes if not one.name.startswith("_"))]:
            opening = (ast.get_docstring(node) or "").partition("\n\n")[0]
            if not opening.endswith("."):
                lacking.append(f"{path.relative_to(ROOT)} {getattr(node, 'name', '')}")
    assert lacking == []
