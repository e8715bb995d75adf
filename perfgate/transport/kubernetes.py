"""The Kubernetes transport drives the site's own kubectl."""

import base64
import json
import math
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from perfgate.commands import Output, execute
from perfgate.model.plan import Sku
from perfgate.store.envelopes import has_end
from perfgate.transport.base import RequestFor, Transport

_MOUNT = "/var/run/perfgate"
_POLL = 2.0
_KEPT = 600  # If its controller was killed, a finished Job is deleted after this many seconds.
_GIB_A_DEVICE = 2
_CONTAINER = "perfgate"
_ENDED = ("Succeeded", "Failed", "no pod")
_TRIES_AFTER_END = 2
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_LABELS = {"app.kubernetes.io/name": "perfgate"}
_PODS = "{range .items[*]}{.metadata.name} {.status.phase} {.status.reason}"
_PODS += " {.status.containerStatuses[0].state.waiting.reason}{end}"


class Kubernetes(Transport):
    """A transport that runs the agent as one Job on the node, and reads the pod's log."""

    asks_for_resources = True

    def _kubectl(self, *args: str) -> list[str]:
        return ["kubectl", *self.fleet.options, *args]

    def nodes(self, sku: Sku) -> list[str]:
        assert sku.query
        argv = self._kubectl("get", "nodes", f"--selector={sku.query.label}", "--output=name")
        return [name.removeprefix("node/") for name in self._listing(sku, argv)]

    def job(self, name: str, node: str, sku: Sku) -> dict[str, Any]:
        mounts: list[dict[str, Any]] = [{"name": "request", "mountPath": _MOUNT, "readOnly": True}]
        volumes: list[dict[str, Any]] = [{"name": "request", "secret": {"secretName": name}}]
        # A pod's own /dev/shm has 64 MiB, in which NCCL and PyTorch's loaders fail.
        mounts.append({"name": "perfgate-shm", "mountPath": "/dev/shm"})
        volumes.append({"name": "perfgate-shm", "emptyDir": {"medium": "Memory"}})
        if (kept := self.fleet.kept_drivers) and kept.startswith("/"):
            mounts.append({"name": "kept-drivers", "mountPath": kept})
            on_node = {"path": kept, "type": "DirectoryOrCreate"}
            volumes.append({"name": "kept-drivers", "hostPath": on_node})
        limits = {key: str(number) for key, number in sku.resources.items()}
        container = {
            "name": _CONTAINER,
            "image": self.fleet.image,
            "command": [*self.agent, f"{_MOUNT}/request"],
            # There is no limit on CPU, since throttling would show in every p99.
            "resources": {"limits": limits, "requests": _requests(sku) | limits},
            "volumeMounts": mounts,
        }
        pod = {
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
            "volumes": volumes,
        }
        # No patch changes these. `nodeName` bypasses the scheduler, so it runs on a cordoned node.
        fixed = {"nodeName": node, "restartPolicy": "Never"}
        spec = {
            "backoffLimit": 0,  # A retry would measure until it is lucky.
            "activeDeadlineSeconds": math.ceil(self.timeout),
            "ttlSecondsAfterFinished": _KEPT,
            "template": {
                "metadata": {"labels": _LABELS},
                "spec": _patched(pod, self.fleet.pod) | fixed,
            },
        }
        metadata = {"name": name, "labels": _LABELS}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def indexed_job(self, name: str, nodes: Sequence[str], sku: Sku) -> dict[str, Any]:
        """Returns a Job with one pod on each of these nodes. Only the scheduler can place those."""
        job = self.job(name, "", sku)
        on_nodes = [
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            for node in nodes
        ]
        of_job = {"matchLabels": {"job-name": name}}
        apart = {"labelSelector": of_job, "topologyKey": "kubernetes.io/hostname"}
        own_node = {
            "name": "PERFGATE_NODE",
            "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}},
        }
        together = {
            "subdomain": name,
            "affinity": {
                "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": on_nodes}},
                "podAntiAffinity": {_REQUIRED: [apart]},
            },
            "containers": [{"name": _CONTAINER, "env": [own_node]}],
        }
        template = job["spec"]["template"]
        del template["spec"]["nodeName"]
        template["spec"] = _patched(template["spec"], together)
        pods = len(nodes)
        job["spec"] |= {"completionMode": "Indexed", "completions": pods, "parallelism": pods}
        return job

    def _create(self, manifest: dict[str, Any]) -> Output:
        argv = self._kubectl("create", "--filename=-", "--output=jsonpath={.metadata.uid}")
        return self._execute(argv, self.fleet.wait, json.dumps(manifest).encode())

    def run(self, node: str, sku: Sku, request: bytes) -> Output:
        name = f"perfgate-{uuid.uuid4().hex[:12]}"
        with self._created(self.job(name, node, sku), _secret(request)) as made:
            return made if made.failure else self._logs(name)

    def run_together(
        self, nodes: Sequence[str], sku: Sku, request_for: RequestFor
    ) -> Sequence[Output]:
        name = f"perfgate-{uuid.uuid4().hex[:12]}"
        secret = _secret(request_for(f"{name}-0.{name}", None))
        # A headless Service gives each pod its name in the cluster's DNS.
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True}
        service = {"kind": "Service", "spec": spec | {"selector": {"job-name": name}}}
        with (
            self._created(self.indexed_job(name, nodes, sku), service, secret) as made,
            ThreadPoolExecutor(len(nodes)) as pool,
        ):
            if made.failure:
                return [made] * len(nodes)
            on_nodes = [f"--field-selector=spec.nodeName={node}" for node in nodes]
            return list(pool.map(partial(self._logs, name), on_nodes))

    @contextmanager
    def _created(self, job: dict[str, Any], *owned: dict[str, Any]) -> Iterator[Output]:
        """Creates a Job and what it owns under its name, and deletes all after the block."""
        name = job["metadata"]["name"]
        try:
            made = self._create(job)
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name}
            owners = [owner | {"uid": made.stdout.decode()}]
            metadata = job["metadata"] | {"ownerReferences": owners}
            for manifest in owned:
                if not made.failure:
                    made = self._create({"apiVersion": "v1", "metadata": metadata} | manifest)
            yield made
        finally:
            names = [f"{manifest['kind'].lower()}/{name}" for manifest in (job, *owned)]
            argv = self._kubectl("delete", *names, "--ignore-not-found", "--wait=false")
            execute(argv, self.fleet.wait, cwd=self.folder)

    def _pod(self, job: str, *where: str) -> tuple[str, str, Output]:
        """The name of the job's pod, if it has one, and its state in Kubernetes' own words."""
        argv = self._kubectl(
            "get", "pods", f"--selector=job-name={job}", *where, f"--output=jsonpath={_PODS}"
        )
        listed = self._execute(argv, self.fleet.wait)
        pod, *state = listed.stdout.decode(errors="replace").split() or ["", "no pod"]
        return pod, " ".join(state), listed

    def _logs(self, job: str, *where: str) -> Output:
        deadline = time.monotonic() + self.fleet.wait
        while True:
            pod, state, listed = self._pod(job, *where)
            if pod and not state.startswith("Pending"):
                return self._whole_log(job, pod, state, *where)
            if time.monotonic() > deadline:
                failure = f"its pod did not start within {self.fleet.wait:g} s ({state})"
                return Output(failure, stderr=listed.stderr)
            self.cancel.wait(_POLL)

    def _whole_log(self, job: str, pod: str, state: str, *where: str) -> Output:
        """Kubernetes cuts a stream that stays idle, with status 0, so it is asked for again."""
        deadline, tries_left = time.monotonic() + self.timeout, _TRIES_AFTER_END
        argv = self._kubectl("logs", "--follow", f"--container={_CONTAINER}", f"pod/{pod}")
        while True:
            logs = self._execute(argv, max(deadline - time.monotonic(), _POLL))
            if has_end(logs.stdout):
                return replace(logs, failure=None)
            if state.startswith(_ENDED):
                tries_left -= 1
            if not tries_left or time.monotonic() > deadline:
                failure = f"its pod is {state}" + (f", and {logs.failure}" if logs.failure else "")
                return replace(logs, failure=failure)
            self.cancel.wait(_POLL)
            _, now, listed = self._pod(job, *where)
            state = state if listed.failure else now


def _requests(sku: Sku) -> dict[str, str]:
    """Returns the CPU and memory that a pod requests.

    A pod without requests is evicted first, and gets the least of the CPU.
    """
    devices = max((number for name, number in sku.resources.items() if "/" in name), default=1)
    return {"cpu": str(devices), "memory": f"{_GIB_A_DEVICE * devices}Gi"}


def _secret(request: bytes) -> dict[str, Any]:
    """Returns a Secret for a request, which may hold credentials."""
    return {"kind": "Secret", "data": {"request": base64.b64encode(request).decode()}}


def _patched(spec: Any, patch: Any) -> Any:
    """Returns the spec with the user's patch. Mappings merge, as do list entries of one `name`."""
    if isinstance(spec, dict) and isinstance(patch, dict):
        return spec | {key: _patched(spec.get(key), value) for key, value in patch.items()}
    if _is_named(spec) and _is_named(patch):
        return list(_patched(_by_name(spec), _by_name(patch)).values())
    return patch


def _is_named(entries: Any) -> bool:
    return isinstance(entries, list) and all(isinstance(e, dict) and "name" in e for e in entries)


def _by_name(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Keys a mount by its path, as Kubernetes does, since one volume may have several."""
    return {str(entry.get("mountPath", entry["name"])): entry for entry in entries}
