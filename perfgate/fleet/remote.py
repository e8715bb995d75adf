"""The controller's end of a transport. It checks all that a node sends back."""

import json
import random
import secrets
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from perfgate.commands import Output
from perfgate.fleet.job import Answer, Job, Reply, Request
from perfgate.measure.selection import Selection
from perfgate.measure.stacks.variables import collective_settings
from perfgate.model.checkup import Checkup
from perfgate.model.errors import InputError
from perfgate.model.findings import Code, Fault
from perfgate.model.fleet import Canary, Roster
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Target
from perfgate.progress import Progress
from perfgate.scrubber.digests import lend
from perfgate.store import documents, envelopes
from perfgate.version import __version__

T = TypeVar("T")
R = TypeVar("R")
_PORTS = range(20000, 30000)  # Neither the kernel nor Kubernetes hands out any of these.


def fan_out(
    selection: Selection, action: Callable[[T], R], items: Iterable[T], progress: Progress
) -> list[R]:
    """Does `fleet.parallel` items at a time. Ctrl-C or an error ends what runs on the nodes."""
    assert selection.transport
    with ThreadPoolExecutor(selection.transport.fleet.parallel) as pool:
        try:
            return list(pool.map(action, items))
        except BaseException:
            progress.note("ending; a hook that has started may finish first")
            selection.transport.cancel.set()
            pool.shutdown(cancel_futures=True)
            raise


def ask(selection: Selection, node: str, job: Job[R]) -> Answer[R]:
    """Has a node do a job. Without a sound reply, the only result is the fault that says why."""
    transport, sku, tag = selection.transport, selection.plan.skus[job.sku], _new_tag()
    assert transport
    request = encode_request(tag, _request(selection, job))
    reply = _open_reply(tag, transport.run(node, sku, request), job)
    if isinstance(reply, Reply) and transport.may_stray:
        names = {name for host in reply.hosts for name in (host, host.partition(".")[0])}
        if node not in names:
            reply = Fault(Code.NODE_SILENT, f"{' '.join(reply.hosts[:1])} answered in its place")
    if isinstance(reply, Fault):
        reply = Reply((job.failed(reply),))
    results = job.audited(selection, at_node(reply.results, sku.name, node))
    return Answer(tuple(results), reply.left_out)


def ask_together(
    selection: Selection, nodes: Sequence[str], job: Job[R], stacks: Mapping[str, str]
) -> tuple[str, dict[str, Answer[R]]]:
    """Has these nodes do one job together. Returns the one that led, and the answer of each."""
    transport, tag = selection.transport, _new_tag()
    assert transport
    own = {node: stacks[node] for node in nodes if node in stacks}
    port, key = random.choice(_PORTS), secrets.token_hex(16)
    roster = Roster(tuple(nodes), port, key, transport.fleet.wait, own)
    request = _request(selection, job, *own.values())

    def request_for(address: str, node: str | None) -> bytes:
        addressed = replace(roster, address=address, node=node)
        return encode_request(tag, replace(request, roster=addressed))

    def reply_in(place: int, output: Output) -> Reply[R] | Fault:
        its_tag = tag_of(tag, place)  # An agent that cannot read the request knows no place.
        is_placed = envelopes.version_in(its_tag, output.stdout) is not None
        return _open_reply(its_tag if is_placed else tag, output, job)

    outputs = transport.run_together(nodes, selection.plan.skus[job.sku], request_for)
    replies = {
        node: reply_in(place, output)
        for place, (node, output) in enumerate(zip(nodes, outputs, strict=True))
        if output
    }
    failed = {node: reply for node, reply in replies.items() if isinstance(reply, Fault)}
    causes = "; ".join(f"its partner {n} has failed: {its.message}" for n, its in failed.items())
    ended = Fault(Code.PARTNER_FAILED, causes)
    if not failed:
        ended = Fault(Code.NODE_SILENT, "no answer; it did not end with the job's other nodes")
    leader, answers = nodes[0], {}
    for node in nodes:
        reply = replies.get(node) or ended
        if isinstance(reply, Fault):
            reply = Reply((job.failed(reply),))
        leader = node if reply.leads else leader
        answers[node] = Answer(at_node(reply.results, job.sku, node), reply.left_out)
    return leader, answers


def tag_of(tag: str, place: int) -> str:
    """Returns the tag of one node's answer, since srun gives those of all in one stream."""
    return f"{tag}-{place}"


def _new_tag() -> str:
    return f"perfgate-{uuid.uuid4().hex[:12]}"


def _request(selection: Selection, job: Job[R], *other_stacks: str) -> Request[Job[R]]:
    transport, plan = selection.transport, selection.plan
    assert transport
    sku = plan.skus[job.sku]
    needed = replace(
        plan,
        stacks={name: plan.stack(name) for name in (*job.stacks, *other_stacks)},
        skus={sku.name: replace(sku, nodes=())},
        fleet=None,
        canary=Canary(),
    )
    return Request(
        needed,
        job,
        selection.globs,
        transport.fleet.deadline,
        sku.resources if transport.asks_for_resources else {},
        selection.has_several_pairs,
        variables=collective_settings(),
        span=selection.span,
    )


def encode_request(tag: str, request: Request[Job[R]]) -> bytes:
    """Encodes a request for a node.

    The first line means the same to every version of perfgate. The second names the job.
    The third has the node hide secrets as we do, so that its names and digests match ours.
    """
    head = f"{json.dumps([tag, __version__])}\n{type(request.job).__name__}\n{lend()}\n"
    return head.encode() + documents.encode_with_secrets("request", request)


def _open_reply(tag: str, output: Output, job: Job[R]) -> Reply[R] | Fault:
    version = envelopes.version_in(tag, output.stdout)
    if version is None:
        said = replace(output, failure=output.failure or "perfgate did not run").complaint
        return Fault(Code.NODE_SILENT, f"no answer; {said}", log=output.stderr)
    if version != __version__:
        message = f"it has perfgate {version}, and this is {__version__}"
        return Fault(Code.VERSION_MISMATCH, message)
    reply_type: type[Reply[R]] = cast(Any, Reply)[job.result_type]
    try:
        content = envelopes.unseal(tag, output.stdout)
        reply = documents.decode(reply_type, content, Path("its answer"))
    except envelopes.Garbled as error:
        return Fault(Code.NODE_SILENT, str(error), log=output.stderr)
    except InputError as error:
        return Fault(Code.NODE_SILENT, f"its answer cannot be read: {error.problem}")
    if reply.failure:
        return reply.failure.fault
    if not reply.results and not reply.left_out:
        return Fault(Code.NODE_SILENT, "its answer is not to the question")
    return reply


def at_node(result: T, sku: str, node: str) -> T:
    """Puts our names for the SKU and the node in place of whatever the node wrote."""
    named: object
    match result:
        case tuple():
            named = tuple(at_node(part, sku, node) for part in result)
        case Measurement():
            named = replace(result, target=Target(sku, node, result.target.device))
        case Reading():
            named = replace(result, measurement=at_node(result.measurement, sku, node))
        case Checkup():
            named = replace(result, node=node)
        case _:
            raise TypeError(f"a {type(result).__name__} cannot be named")
    return cast(T, named)
