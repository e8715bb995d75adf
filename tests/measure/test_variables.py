"""Which of perfgate's own variables a stack's workers and commands get."""

import os

import pytest

from perfgate.matrix.load import load_plan
from perfgate.measure.stacks.environment import make_ready
from perfgate.measure.stacks.variables import collective_settings, withheld
from perfgate.model.errors import InputError
from perfgate.model.plan import Stack

SITE = {"NCCL_NET": "Socket", "FI_PROVIDER": "efa", "UCX_TLS": "rc", "SLURM_JOB_ID": "1234567"}


@pytest.fixture
def ready(monkeypatch, tmp_path):
    def under(variables, **settings):
        monkeypatch.setattr(os, "environ", dict(variables))
        return make_ready(Stack("s", **settings), None, tmp_path)

    return under


def test_a_job_gets_what_its_site_set_up_and_keeps_its_settings(ready):
    plain, stack = ready({}), ready(SITE | {"EDITOR": "vi", "SLURM_JWT": "abc"})
    for env in (stack.command.env, stack.program_env):
        assert SITE.items() <= env.items() and not {"EDITOR", "SLURM_JWT"} & env.keys()
    assert stack.record.has_settings_of(plain.record)
    assert stack.record.of_site.keys() == SITE.keys() - {"SLURM_JOB_ID"}
    assert not ready(SITE, pass_env=("*",)).record.of_site
    assert ready(SITE, env={"NCCL_NET": "IB"}).command.env["NCCL_NET"] == "IB"


def test_a_command_is_not_taken_for_a_task_of_perfgates_own_step(ready):
    job = {"SLURM_JOBID": "7", "SLURM_JOB_ID": "7"}
    assert job.items() <= ready(job).program_env.items()
    step = job | {"SLURM_STEP_ID": "0", "PMI_FD": "9"}
    stack = ready(step)
    assert stack.program_env.keys() & step.keys() == {"SLURM_JOB_ID"}
    assert withheld(stack.stack) == ["PMI_FD", "SLURM_JOBID", "SLURM_STEP_ID"]
    stack = ready(step, pass_env=("SLURM_*", "PMI_??"))
    assert step.items() <= stack.program_env.items() and not withheld(stack.stack)


def test_what_a_glob_passes_is_hidden_unless_it_is_a_setting_of_the_site(ready):
    secrets = {"APP_ONE": "first-value", "NCCL_X_TOKEN": "second-value", "UCX_X": "third-value"}
    stack = ready(SITE | secrets, pass_env=("APP_*", "NCCL_*", "SLURM_*", "UCX_X"))
    assert secrets.items() <= stack.command.env.items()
    shown = stack.command.scrub(f"NET/Socket 1234567 {' '.join(secrets.values())}")
    assert shown.startswith("NET/Socket 1234567 ") and "-value" not in shown
    assert stack.record.of_site.keys() == {"FI_PROVIDER", "UCX_TLS"}
    # To name a setting in `pass_env` does not keep it from remote nodes.
    assert collective_settings().keys() == {*SITE, "UCX_X"} - {"SLURM_JOB_ID"}


@pytest.mark.parametrize("written", ["NCCL_*=1", "$NCCL_*", "NCCL_[", "A B"])
def test_what_is_neither_a_name_nor_a_glob_is_refused(project, written):
    project.matrix({"pass_env": ["NCCL_*", "MLX[45]_?", written]})
    with pytest.raises(InputError, match="a glob such as NCCL_") as error:
        load_plan(project.folder / "matrix.yaml")
    assert f"'{written}'" in error.value.problem


def test_a_glob_that_hands_on_slurms_token_hides_it(ready):
    token, host = "q8Zk2LmP4vXr7TbN", "gpu-node-0017"
    stack = ready({"SLURM_JWT": token, "SLURM_SUBMIT_HOST": host}, pass_env=("SLURM_*",))
    shown = stack.command.scrub(f"{token} on {host}")
    assert stack.program_env["SLURM_JWT"] == token and token not in shown and host in shown
