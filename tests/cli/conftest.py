import pytest

from tests.support.folders import copy_fixture
from tests.support.runs import times, write_table


@pytest.fixture
def tables(project):
    for name, values in {"a": times(0), "same": times(1), "slow": times(2) * 1.2}.items():
        write_table(project.folder / f"{name}.csv", values)
    return project


@pytest.fixture
def site(tables):
    """A project with tables, a matrix with hooks, a rollout's journal and a failed gate."""
    hooks = dict.fromkeys(("apply", "rollback"), "touch hook-ran")
    fleet = {"transport": "local"}
    tables.matrix(sku={"nodes": ["n[1-4]"]}, canary={"hooks": hooks}, fleet=fleet)
    copy_fixture("rollout-1", tables.folder / "journalled")
    copy_fixture("reports-1/duel", tables.folder / "failed")
    return tables
