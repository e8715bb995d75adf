"""deploy/slurm-probe.sh in the bare environment that slurmd gives it, between two scripts."""

import fcntl
import subprocess

import pytest

from tests.conftest import ROOT

PROLOG = {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "2,3"}
PROBE = "doctor --probe --timeout 25s --cards 8"
DRAINED = "update NodeName=gpu07 State=DRAIN Reason=perfgate probe: "


@pytest.fixture
def slurmd(tmp_path):
    """Returns the script's exit code, and the calls that it made."""
    settings = tmp_path / "settings"
    settings.write_text(f"PATH={tmp_path}:$PATH LOCK={tmp_path}/lock PROBE_FLAGS='--cards 8'\n")
    programs = {
        "perfgate": 'echo "$* $GPU_DEVICE_ORDINAL" >>"$CALLS"; echo "$SAID"; exit "$CODE"',
        "scontrol": '[ "$1" = update ] && echo "$*" >>"$CALLS" || echo "gpu07 State=$STATE"',
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def run(code=0, said="ok", state="IDLE", **env):
        (calls := tmp_path / "calls").write_text("")
        env |= {"SLURMD_NODENAME": "gpu07", "PERFGATE_PROBE_SETTINGS": settings, "CALLS": calls}
        env |= {"CODE": str(code), "SAID": said, "STATE": state}
        done = subprocess.run([ROOT / "deploy/slurm-probe.sh"], env=env, capture_output=True)
        return done.returncode, [call.strip() for call in calls.read_text().splitlines()]

    return run


@pytest.mark.parametrize("env", [{}, PROLOG])
def test_a_node_is_drained_with_the_reason_unless_it_passes(slurmd, env):
    assert slurmd(**env) == (0, [PROBE])
    assert slurmd(1, "fail: a 'card' is gone", **env) == (1, [PROBE, f"{DRAINED}a card is gone"])
    assert slurmd(2, "error: no\n  matrix", **env) == (1, [PROBE, f"{DRAINED}error: no matrix"])
    assert slurmd(124, "", **env) == (1, [PROBE, f"{DRAINED}no answer within 48 s"])


def test_the_prolog_is_for_a_job_with_cards_and_keeps_another_reason(slurmd):
    assert slurmd(1, SLURM_JOB_ID="7") == (0, [])
    masks = {"ROCR_VISIBLE_DEVICES": "2,3", "GPU_DEVICE_ORDINAL": "2,3"}
    assert slurmd(1, state="MIXED+DRAIN", **PROLOG, **masks) == (1, [PROBE])


def test_the_health_check_leaves_a_node_that_is_held_or_starts_a_job(slurmd, tmp_path):
    assert slurmd(1, state="IDLE+DRAIN") == slurmd(1, state="IDLE+RESERVED") == (0, [])
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        assert (slurmd(1), slurmd(**PROLOG)[0]) == ((0, []), 0)
