"""The agent is the far end of a transport. It answers one request, and leaves nothing running."""

import json
import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from perfgate.calibrate.calibrate import SelfDuel
from perfgate.doctor.doctor import ExamineNode
from perfgate.fleet.job import Failure, Job, Reply, Request
from perfgate.fleet.jobs import (
    FindDevices,
    KeepDriver,
    ProveStack,
    ReadLevels,
    RepeatRuns,
    RunStack,
)
from perfgate.fleet.remote import tag_of
from perfgate.gate.duel import Duel, KeptDuel
from perfgate.matrix.hosts import why_left_out
from perfgate.measure.deadline import Overdue, within
from perfgate.measure.selection import Selection, this_host
from perfgate.measure.team import NotMet, Team
from perfgate.model.errors import InputError
from perfgate.model.fleet import Roster
from perfgate.node.probes.host import host_name
from perfgate.progress import Progress
from perfgate.scrubber.digests import borrow
from perfgate.scrubber.records import remember_all
from perfgate.store import documents, envelopes
from perfgate.version import __version__

_JOBS = {
    job.__name__: job
    for job in (
        Duel,
        KeptDuel,
        SelfDuel,
        ExamineNode,
        FindDevices,
        KeepDriver,
        ProveStack,
        ReadLevels,
        RepeatRuns,
        RunStack,
    )
}
_NOT_A_REQUEST = ("this is not a request", "Only perfgate starts `perfgate agent`.")


def serve(content: bytes) -> bytes:
    """Answers what `fleet.remote.encode_request` wrote. Another version learns only ours."""
    head, _, body = content.partition(b"\n")
    try:
        tag, version = map(str, json.loads(head))
    except (ValueError, TypeError):
        raise InputError(*_NOT_A_REQUEST) from None
    reply: Reply[object] = Reply()
    if version == __version__:
        try:
            request = _decode(body)
            team = _team_of(request.roster) if request.roster else None
            if team and request.roster:
                tag = tag_of(tag, request.roster.nodes.index(team.node))
            reply = _perform(request, team)
        except InputError as error:
            reply = Reply(failure=Failure.of(error))
    hosts = tuple(filter(None, [os.environ.get("SLURMD_NODENAME"), host_name()]))
    return envelopes.seal(tag, __version__, documents.encode("answer", replace(reply, hosts=hosts)))


def _decode(body: bytes) -> Request[Job[object]]:
    name, _, rest = body.partition(b"\n")
    lent, _, document = rest.partition(b"\n")
    job_type = _JOBS.get(name.decode(errors="replace"))
    if job_type is None:
        raise InputError(*_NOT_A_REQUEST)
    try:
        borrow(lent)
    except (ValueError, TypeError):
        raise InputError(*_NOT_A_REQUEST) from None
    request_type: type[Request[Job[object]]] = cast(Any, Request)[job_type]
    return documents.decode(request_type, document, Path("the request"))


def _team_of(roster: Roster) -> Team:
    """Returns this agent's team. Kubernetes numbers its pods before it gives them their nodes."""
    of_slurm = os.environ.get("SLURMD_NODENAME")
    node = roster.node or of_slurm or os.environ.get("PERFGATE_NODE")
    if node not in roster.nodes:
        problem = f"a part of the job over {', '.join(roster.nodes)} has landed on {node}"
        raise InputError(problem, "Check `fleet.options`.")
    assert node
    if roster.node or of_slurm:
        return Team(roster, node, roster.nodes.index(node))
    return Team(roster, node, int(os.environ["JOB_COMPLETION_INDEX"]))


def _perform(request: Request[Job[object]], team: Team | None) -> Reply[object]:
    remember_all(request.plan)
    os.environ.update(request.variables | dict(os.environ))  # The node's own settings win.
    job, sku = request.job, request.plan.skus[request.job.sku]
    if team and request.roster and (stack := request.roster.stacks.get(team.node)):
        job = replace(cast(ReadLevels, job), stack=stack)
    selection = Selection(
        request.plan,
        (sku,),
        request.globs,
        left_out={},
        resources=request.resources,
        has_several_pairs=request.has_several_pairs,
        span=request.span,
        team=team,
    )
    # The agent keeps its own deadline, since the end of an ssh client does not end its command.
    try:
        with within(request.deadline), team.met() if team else nullcontext():
            if why := why_left_out(sku, this_host()):
                return Reply(left_out=why)
            return Reply(tuple(job.perform(selection, Progress())), leads=bool(team and team.leads))
    except NotMet as error:
        return Reply((job.failed(error.fault),))
    except Overdue:
        problem = f"it was not done after {request.deadline:g} s"
        raise InputError(problem, "Raise `fleet.deadline`.") from None
