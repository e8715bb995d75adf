from contextlib import ExitStack

import pytest

from tests.support.hosts import network


@pytest.fixture
def cluster(project, tmp_path_factory):
    """Starts nodes that the transport reaches, and puts the project on their head."""
    with ExitStack() as running:

        def start(transport, names, gpus=0):
            hosts = running.enter_context(network(tmp_path_factory.mktemp("hosts"), names))
            if transport == "slurm":
                hosts.start_slurm(gpus=gpus)
            elif transport == "ssh":
                hosts.start_ssh()
            project.node = hosts.head
            return hosts

        yield start
