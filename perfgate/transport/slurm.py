"""The Slurm transport drives the site's own srun and sinfo."""

import math

from perfgate.commands import Output
from perfgate.model.plan import Sku
from perfgate.transport.base import GRACE, Transport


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
        argv = ["srun", "--job-name=perfgate", f"--nodelist={node}", "--nodes=1", "--ntasks=1"]
        # Without --mem=0 an exclusive job gets only the partition's default memory.
        argv += ["--exclusive", "--mem=0", f"--immediate={math.ceil(self.fleet.wait)}"]
        argv += [f"--time={math.ceil((self.fleet.deadline + GRACE) / 60)}", *_partition(sku)]
        if sku.resources:
            argv.append("--gres=" + ",".join(f"{k}:{n}" for k, n in sku.resources.items()))
        return self._execute([*argv, *self.fleet.options, *self.agent], self.timeout, request)
