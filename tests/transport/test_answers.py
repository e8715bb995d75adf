"""What comes back from a node is data."""

import sys
import zlib

import pytest

from perfgate import commands
from perfgate.commands import execute
from perfgate.store import envelopes

SEALED = envelopes.seal("tag", "1.0", zlib.compress(bytes(range(256)) * 99, 0) + b"x" * 9000)


def test_an_answer_survives_banners_and_merged_logs():
    noisy = b"Welcome\r\n" + SEALED.replace(b"\n", b"\r\nwarning: other tag\n")
    assert envelopes.unseal("tag", noisy) == envelopes.unseal("tag", SEALED)
    assert (envelopes.version_in("tag", noisy), envelopes.version_in("else", noisy)) == (
        "1.0",
        None,
    )


def test_an_answer_cut_or_changed_anywhere_is_not_believed():
    for at in range(len(b"\ntag version 1.0\n"), len(SEALED) - 1, 7):
        for damaged in (SEALED[:at], SEALED[:at] + b"!" + SEALED[at + 1 :]):
            with pytest.raises(envelopes.Garbled):
                envelopes.unseal("tag", damaged)


def test_sizes_and_time_are_bounded(monkeypatch):
    monkeypatch.setattr(envelopes, "MOST_BYTES", 2**20)
    with pytest.raises(envelopes.Garbled, match="larger than 1 MiB"):
        envelopes.unseal("tag", envelopes.seal("tag", "1.0", bytes(2**21)))
    monkeypatch.setattr(commands, "MOST_BYTES", 2**20)
    endless = "import time\nwhile True: print('y' * 2**20, flush=True); time.sleep(0.1)"
    assert "printed more than 1 MiB" in execute([sys.executable, "-c", endless], 600).failure
    assert execute(["sleep", "600"], 0.1).failure == "sleep did not end within 0.1 s"


NODE = """
import json, sys
from perfgate.store import envelopes
tag, version = json.loads(sys.stdin.buffer.readline())
answer = {"format": "perfgate-answer", "version": 1} | %r
sys.stdout.buffer.write(envelopes.seal(tag, %r or version, json.dumps(answer).encode()))
"""


@pytest.mark.parametrize(
    ("answer", "version", "code", "said"),
    [
        ({}, "0.0.1", "version-mismatch", "it has perfgate 0.0.1"),
        ({}, None, "node-silent", "not to the question"),
        ({"results": [[{"seconds": "soon"}] * 2]}, None, "node-silent", "cannot be read"),
        ({"results": [[{}]]}, None, "node-silent", "cannot be read"),
        ({"failure": {"message": "the disk is full"}}, None, "node-failed", "the disk is full"),
        ({"failure": {"message": "gone", "of_stack": True}}, None, "stack-failed", "gone"),
        (
            {"results": [[{"target": {"node": "../x"}}] * 2]},
            None,
            "result-missing",
            "did not come back",
        ),
    ],
)
def test_an_odd_answer_is_never_a_pass(project, answer, version, code, said):
    fleet = {"transport": "local", "command": [sys.executable, "-c", NODE % (answer, version)]}
    project.matrix(sku={"nodes": "n1"}, fleet=fleet)
    done = project.gate()
    assert (done.code, {finding["code"] for finding in done.faults}) == (4, {code})
    assert all(said in finding["message"] for finding in done.faults)
    assert "../x" not in (project.folder / "reports/latest/report.html").read_text()


@pytest.mark.parametrize("name", ["-oProxyCommand=x", "a;b", "a b", "../a", "$(id)", ".a"])
def test_a_node_name_is_never_an_option_a_path_or_a_command(project, name):
    project.matrix(sku={"nodes": [name]}, fleet={"transport": "local"})
    done = project("gate")
    assert (done.code, "is not a host name" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("top", "args", "said"),
    [
        ({"fleet": {"transport": "shh"}}, [], "there is no transport 'shh'"),
        ({"fleet": {"transport": "kubernetes"}}, [], "needs one"),
        ({"canary": {"waves": [1, "half"]}}, [], "neither a number of nodes nor a share"),
        ({"canary": {"hooks": {"apply": "x {nodes}"}}}, [], "Did you mean 'node'?"),
        ({"canary": {"hooks": {"apply": "true && reboot"}}}, [], "no shell runs it"),
        ({}, ["--apply"], "there is no apply hook"),
        (
            {"canary": {"hooks": {"apply": "./a", "rollback": "true"}}},
            ["--apply"],
            "cannot run ./a",
        ),
        ({}, ["--node", "n9"], "no SKU has 'n9'"),
        ({}, ["--baseline", "new"], "needs a stack to roll back to"),
        ({}, ["status"], "there is no rollout here"),
        ({}, ["--apply", "rollback"], "flags stand before the subcommand"),
    ],
)
def test_a_canary_that_cannot_work_says_why_and_touches_nothing(project, top, args, said):
    project.matrix(sku={"nodes": "n[1-3]"}, **{"fleet": {"transport": "local"}} | top)
    done = project("canary", *args)
    assert (done.code, said in done.err) == (2, True), done.err
    assert not (project.folder / "rollout").exists()
