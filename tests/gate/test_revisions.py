"""The copies that `gate --against` makes never write through a link."""

import shutil

from perfgate.gate.revisions import against
from perfgate.measure.selection import read_plan
from tests.conftest import Project
from tests.support.folders import snapshot


def test_links_in_either_revision_lead_no_write_outside(tmp_path):
    project, outside = Project(tmp_path / "project"), tmp_path / "outside"
    names = [f"data/{number}" for number in range(20)]
    for name in names:
        project.write(name, "mine")
    matrix = project.folder / "matrix.yaml"
    matrix.symlink_to(outside / "matrix.yaml")
    project.git("init")
    project.commit("The matrix is a link that leads nowhere")
    matrix.unlink()
    project.matrix()
    shutil.move(project.folder / "data", outside)
    (project.folder / "data").symlink_to(outside)
    before = snapshot(outside)
    with against(read_plan(matrix), "HEAD") as plan:
        assert set(plan.earlier.skus) == {"cpu"}
    assert snapshot(outside) == before
