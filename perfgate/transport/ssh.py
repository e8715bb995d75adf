"""The ssh transport drives the site's own ssh, with its configuration and its keys."""

import math
import re
import shlex

from perfgate.commands import Output
from perfgate.model.plan import Sku
from perfgate.transport.base import Transport


class Ssh(Transport):
    """A transport that runs the agent over ssh, without prompts and with host keys checked."""

    def run(self, node: str, sku: Sku, request: bytes) -> Output:
        # The first value of a setting wins, so nothing later turns the first two off.
        settings = ["BatchMode=yes", "StrictHostKeyChecking=yes"]
        # A node that reboots does not close its connections.
        settings += [f"ConnectTimeout={math.ceil(self.fleet.wait)}", "ServerAliveInterval=15"]
        argv = ["ssh", "-T", *(f"-o{setting}" for setting in settings), *self.fleet.options]
        return self._execute([*argv, "--", node, shlex.join(self.agent)], self.timeout, request)

    def address_of(self, node: str) -> str:
        """Returns the node's `HostName`, since its own name may be an alias that only ssh knows."""
        settings = self._execute(["ssh", "-G", *self.fleet.options, "--", node], self.fleet.wait)
        named = re.search(r"(?m)^hostname (\S+)$", settings.stdout.decode(errors="replace"))
        return named[1] if named else node
