"""A stack that is whatever the node has installed gets a cell for each version of its driver."""

from dataclasses import replace

from perfgate.grid.report import label, render_grid_html
from perfgate.ledger import spares
from tests.support.lab import Lab
from tests.support.runs import fingerprint


def driver(version):
    loaded = fingerprint(version.encode().hex())
    return replace(loaded, device=replace(loaded.device, driver=version))


def shown(lab):
    grid = lab.grid()
    return {grid.heading(cell.stack): label(cell) for cell in grid.cells if cell.evidence}


def test_each_version_keeps_its_result_through_an_upgrade_and_a_rollback(tmp_path):
    lab = Lab(tmp_path)
    lab.gate(loaded=driver("550"))
    lab.gate(loaded=driver("580"), a=1.3)
    both = {"new@550": "✓ pass", "new@580": "✕ regression"}
    assert shown(lab) == both
    assert (lab.answer("new"), lab.answer("new@550")) == (("regression", 1), ("pass", 0))
    lab.gate(loaded=driver("550"))
    lab.as_first_release()
    assert shown(lab) == both
    assert (lab.answer("new"), lab.answer("new@580")) == (("pass", 0), ("regression", 1))
    assert lab.answer("new@590") == ("untested", 3)
    page = render_grid_html(lab.grid(), spares.read_all(lab.path), 0)
    assert all(f">{column}</th>" in page for column in both)


def test_a_node_that_is_still_on_a_bad_version_is_not_hidden(tmp_path):
    lab = Lab(tmp_path, nodes=("n1", "n2"))
    lab.gate(nodes=["n1"], loaded=driver("550"), a=1.3)
    lab.gate(nodes=["n2"], loaded=driver("580"))
    assert lab.answer() == ("regression", 1)


def test_a_pinned_stack_has_one_cell(tmp_path):
    lab = Lab(tmp_path)
    lab.matrix["stacks"]["new"]["expect"] = {"driver": "5*"}
    lab.gate(loaded=driver("550"))
    assert shown(lab) == {"new": "✓ pass"}
