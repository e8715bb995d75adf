"""The Slurm transport drives the site's own srun, sinfo and scontrol."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from perfgate.commands import Output
from perfgate.model.plan import Sku
from perfgate.transport.base import GRACE, RequestFor, Transport

# A node's GPUs read as in gpu:8, or gpu:h100:4(S:0),gpu:a100:4(S:1).
_GPUS = re.compile(r"(?:^|,)gpu:(?:[^:,(]+:)*(\d+)(?=[(,]|$)")
# srun's own last line would hide the task's, which says why it ended.
_EXITED = re.compile(r"(?m)^srun: error: \S+ tasks? \S+ Exited with exit code \d+$")


def _partition(sku: Sku) -> list[str]:
    return [f"--partition={sku.query.partition}"] if sku.query and sku.query.partition else []


class Slurm(Transport):
    """A transport that runs the agent as one exclusive job on the node."""

    may_stray = True
    asks_for_resources = True

    def nodes(self, sku: Sku) -> list[str]:
        argv = ["sinfo", "--noheader", "--Node", "--format=%N|%f", *_partition(sku)]
        wanted = sku.query and sku.query.feature
        rows = (row.partition("|") for row in self._listing(sku, argv))
        return [node for node, _, features in rows if not wanted or wanted in features.split(",")]

    def run(self, node: str, sku: Sku, request: bytes) -> Output:
        return self._srun([node], sku, request)

    def run_together(
        self, nodes: Sequence[str], sku: Sku, request_for: RequestFor
    ) -> Sequence[Output]:
        """Runs one step with a task on each node. The others outlive a dead one, to name it."""
        options = ["--ntasks-per-node=1", "--input=all", "--kill-on-bad-exit=0", "--no-kill"]
        options.append(f"--wait={math.ceil(self.fleet.wait + GRACE)}")
        request = request_for(self.address_of(nodes[0]), None)
        return [self._srun(nodes, sku, request, *options)] * len(nodes)

    def address_of(self, node: str) -> str:
        return self._fields(node).get("NodeAddr", node)

    def _fields(self, node: str) -> dict[str, str]:
        shown = self._execute(["scontrol", "--oneliner", "show", "node", node], self.fleet.wait)
        return dict(re.findall(r"(\w+)=(\S*)", shown.stdout.decode(errors="replace"))[::-1])

    def _srun(self, nodes: Sequence[str], sku: Sku, request: bytes, *options: str) -> Output:
        argv = ["srun", "--job-name=perfgate", f"--nodelist={','.join(nodes)}"]
        argv += [f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}", *options]
        # Without --mem=0 an exclusive job gets only the partition's default memory.
        argv += ["--exclusive", "--mem=0", f"--immediate={math.ceil(self.fleet.wait)}"]
        argv += [f"--time={math.ceil((self.fleet.deadline + GRACE) / 60)}", *_partition(sku)]
        argv += self._whole_node(nodes[0], sku)
        output = self._execute([*argv, *self.fleet.options, *self.agent], self.timeout, request)
        return replace(output, stderr=_EXITED.sub("", output.stderr))

    def _whole_node(self, node: str, sku: Sku) -> list[str]:
        """Returns the options that ask for the whole node.

        An exclusive job holds the node, but its task gets one core and no GPU unless it asks.
        """
        fields, options, resources = self._fields(node), [], sku.resources
        # The first leaves out the cores that are kept for the system. It came with Slurm 22.05.
        cores = fields.get("CPUEfctv") or fields.get("CPUTot")
        if cores and not self._has_option("-c", "--cpus-per"):
            options.append(f"--cpus-per-task={cores}")
        gpus = sum(map(int, _GPUS.findall(fields.get("Gres", ""))))
        if gpus and not resources and not self._has_option("-G", "--gpus", "--gres="):
            resources = {"gpu": gpus}
        if resources:
            options.append("--gres=" + ",".join(f"{k}:{n}" for k, n in resources.items()))
        return options

    def _has_option(self, *beginnings: str) -> bool:
        return any(option.startswith(beginnings) for option in self.fleet.options)
