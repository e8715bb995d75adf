"""The local transport is for demos and tests: every node is this machine."""

import sys

from perfgate.commands import Output, execute
from perfgate.model.plan import Sku
from perfgate.transport.base import Transport


class Local(Transport):
    """A transport that starts each agent on this host, with its node's name in PERFGATE_NODE."""

    def run(self, node: str, sku: Sku, request: bytes) -> Output:
        argv = self.agent if self.fleet.command else [sys.executable, "-Pm", "perfgate", "agent"]
        env = {"PERFGATE_NODE": node}
        return execute(argv, self.timeout, request, self.cancel, env, self.folder)

    def address_of(self, node: str) -> str:
        return "127.0.0.1"
