"""Every node is this machine: for demos and tests. PERFGATE_NODE tells them apart."""

import sys

from perfgate.commands import Output, execute
from perfgate.model.plan import Sku
from perfgate.transport.base import Transport


class Local(Transport):
    def run(self, node: str, sku: Sku, request: bytes) -> Output:
        argv = self.agent if self.fleet.command else [sys.executable, "-Pm", "perfgate", "agent"]
        env = {"PERFGATE_NODE": node}
        return execute(argv, self.timeout, request, self.cancel, env, self.folder)
