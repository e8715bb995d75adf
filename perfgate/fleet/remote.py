"""The controller's end of a transport. It checks all that a node sends back."""

import json
import uuid
from collections.abc import Callable, Iterable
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
from perfgate.model.fleet import Canary
from perfgate.model.reading import Reading
from perfgate.model.run import Measurement, Target
from perfgate.progress import Progress
from perfgate.scrubber.digests import lend
from perfgate.store import documents, envelopes
from perfgate.version import __version__

T = TypeVar("T")
R = TypeVar("R")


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
    transport, plan = selection.transport, selection.plan
    assert transport
    sku, tag = plan.skus[job.sku], f"perfgate-{uuid.uuid4().hex[:12]}"
    needed = replace(
        plan,
        stacks={name: plan.stack(name) for name in job.stacks},
        skus={sku.name: replace(sku, nodes=())},
        fleet=None,
        canary=Canary(),
    )
    resources = sku.resources if transport.asks_for_resources else {}
    request = Request(
        needed,
        job,
        selection.globs,
        transport.fleet.deadline,
        resources,
        selection.has_several_pairs,
        variables=collective_settings(needed.stacks.values()),
    )
    reply = _open_reply(tag, transport.run(node, sku, encode_request(tag, request)), job)
    if isinstance(reply, Reply) and transport.may_stray:
        names = {name for host in reply.hosts for name in (host, host.partition(".")[0])}
        if node not in names:
            reply = Fault(Code.NODE_SILENT, f"{' '.join(reply.hosts[:1])} answered in its place")
    if isinstance(reply, Fault):
        reply = Reply((job.failed(reply),))
    results = job.audited(selection, at_node(reply.results, sku.name, node))
    return Answer(tuple(results), reply.left_out)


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
