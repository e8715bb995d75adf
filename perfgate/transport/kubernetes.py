"""The Kubernetes transport drives the site's own kubectl."""

import base64
import json
import math
import time
import uuid
from typing import Any

from perfgate.commands import Output, execute
from perfgate.model.plan import Sku
from perfgate.transport.base import Transport

_MOUNT = "/var/run/perfgate"
_POLL = 2.0
_KEPT = 600  # If its controller was killed, a finished Job is deleted after this many seconds.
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
        if (kept := self.fleet.kept_drivers) and kept.startswith("/"):
            mounts.append({"name": "kept-drivers", "mountPath": kept})
            on_node = {"path": kept, "type": "DirectoryOrCreate"}
            volumes.append({"name": "kept-drivers", "hostPath": on_node})
        container = {
            "name": "perfgate",
            "image": self.fleet.image,
            "command": [*self.agent, f"{_MOUNT}/request"],
            # There is no limit on CPU, since throttling would show in every p99.
            "resources": {"limits": {key: str(n) for key, n in sku.resources.items()}},
            "volumeMounts": mounts,
        }
        pod = {
            "nodeName": node,  # This bypasses the scheduler, so it runs on a cordoned node.
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
            "volumes": volumes,
        }
        spec = {
            "backoffLimit": 0,  # A retry would measure until it is lucky.
            "activeDeadlineSeconds": math.ceil(self.timeout),
            "ttlSecondsAfterFinished": _KEPT,
            "template": {"metadata": {"labels": _LABELS}, "spec": pod},
        }
        metadata = {"name": name, "labels": _LABELS}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def _create(self, manifest: dict[str, Any]) -> Output:
        argv = self._kubectl("create", "--filename=-", "--output=jsonpath={.metadata.uid}")
        return self._execute(argv, self.fleet.wait, json.dumps(manifest).encode())

    def run(self, node: str, sku: Sku, request: bytes) -> Output:
        name = f"perfgate-{uuid.uuid4().hex[:12]}"
        try:
            made = self._create(self.job(name, node, sku))
            if not made.failure:
                made = self._create(_secret(name, made.stdout.decode(), request))
            return made if made.failure else self._logs(name)
        finally:
            both = f"job/{name}", f"secret/{name}"
            argv = self._kubectl("delete", *both, "--ignore-not-found", "--wait=false")
            execute(argv, self.fleet.wait, cwd=self.folder)

    def _logs(self, job: str) -> Output:
        ask = self._kubectl(
            "get", "pods", f"--selector=job-name={job}", f"--output=jsonpath={_PODS}"
        )
        deadline = time.monotonic() + self.fleet.wait
        while True:
            listed = self._execute(ask, self.fleet.wait)
            pod, *state = listed.stdout.decode(errors="replace").split() or ["", "no pod"]
            said = " ".join(state)
            if pod and state[:1] != ["Pending"]:
                logs = self._execute(self._kubectl("logs", "--follow", f"pod/{pod}"), self.timeout)
                failure = logs.failure and f"its pod is {said}, and {logs.failure}"
                return Output(failure, logs.stdout, logs.stderr)
            if time.monotonic() > deadline:
                failure = f"its pod did not start within {self.fleet.wait:g} s ({said})"
                return Output(failure, stderr=listed.stderr)
            self.cancel.wait(_POLL)


def _secret(job: str, uid: str, request: bytes) -> dict[str, Any]:
    """The request travels in a Secret, since it may hold credentials. Its Job owns it."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": job, "labels": _LABELS, "ownerReferences": [owner]},
        "data": {"request": base64.b64encode(request).decode()},
    }
