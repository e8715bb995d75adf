"""The `reboot` of deploy/hooks/slurm.sh, against clients that answer as Slurm's manual says."""

import os
import subprocess

import pytest

from tests.conftest import ROOT

# Each look at the node gives the next of its states, and the last one stays.
SCONTROL = """#!/bin/sh
[ "$1" != reboot ] || { echo "$*" >asked; exit; }
echo "NodeName=g1 $(head -n 1 states) NextState=RESUME"
[ "$(wc -l <states)" = 1 ] || sed -i 1d states
"""
ON_THE_WAY = """State=IDLE+RESERVED BootTime=1
State=IDLE+RESERVED+REBOOT_REQUESTED BootTime=1
State=DOWN+RESERVED+REBOOT_ISSUED BootTime=None
"""


@pytest.mark.parametrize(
    ("reason", "end", "asked", "code"),
    [
        ("none", "State=IDLE+RESERVED BootTime=2", "reboot nextstate=RESUME g1", 0),
        ("fan", "State=IDLE+DRAIN BootTime=2", "reboot g1", 0),
        ("none", "State=DOWN+RESERVED BootTime=None", "reboot nextstate=RESUME g1", 1),
        ("none", "State=IDLE+RESERVED BootTime=1", "reboot nextstate=RESUME g1", 1),
    ],
)
def test_a_reboot_goes_through_slurm_and_ends_well_only_if_the_node_is_back(
    tmp_path, reason, end, asked, code
):
    for name, script in (("scontrol", SCONTROL), ("sinfo", f"#!/bin/sh\necho {reason}\n")):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "states").write_text(f"{ON_THE_WAY}{end}\n")
    env = {"PATH": f"{tmp_path}:{os.defpath}", "PERFGATE_NODE": "g1", "POLL_SECONDS": "0"}
    done = subprocess.run([ROOT / "deploy/hooks/slurm.sh", "reboot"], cwd=tmp_path, env=env)
    assert (done.returncode, (tmp_path / "asked").read_text()) == (code, f"{asked}\n")
    assert (tmp_path / "states").read_text() == f"{end}\n"
