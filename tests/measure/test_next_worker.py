"""Python starts for a card's next worker while the card times a kernel, and at no other time."""

import pytest

from perfgate.fleet.jobs import RunStack
from perfgate.measure import process
from perfgate.measure.selection import read_plan, selection_of
from perfgate.measure.turns import Turns
from perfgate.progress import Progress


@pytest.mark.driver
@pytest.mark.parametrize(
    ("name", "has_cores", "is_early"),
    [("kernel.matmul", True, True), ("kernel.matmul", False, False), ("launch.empty", True, False)],
)
def test_only_work_on_a_card_is_timed_beside_a_start(
    project, cuda, monkeypatch, name, has_cores, is_early
):
    requests, send = [], process.WorkerProcess.send

    def recorded(worker, do, *timeout, **args):
        requests.append((worker, do))
        send(worker, do, *timeout, **args)

    monkeypatch.setattr(process.WorkerProcess, "send", recorded)
    monkeypatch.setattr(Turns, "has_cores", lambda turns, each: has_cores)
    monkeypatch.setenv("PERFGATE_LOCKS", project.env["PERFGATE_LOCKS"])
    policy = {"benchmarks": {"*": {"metrics": ["median"]}}}
    project.matrix(candidate=cuda(), sku={"device": {"type": "gpu"}}, policy=policy)
    selection = selection_of(read_plan(project.folder / "matrix.yaml"), globs=[name])
    (card,) = RunStack("cpu", "new", rounds=2).perform(selection, Progress())

    assert not card.faults
    _, first, second = dict.fromkeys(worker for worker, do in requests if do == "block")
    last_block = max(n for n, request in enumerate(requests) if request == (first, "block"))
    assert (requests.index((second, "hello")) < last_block) == is_early
    assert requests.index((second, "devices")) > last_block
    assert all(worker._process.poll() is not None for worker, _ in requests)
