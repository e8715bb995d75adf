import json

import pytest

from tests.conftest import LENIENT


@pytest.fixture
def duel(project):
    """Writes a matrix in which the node's driver meets itself with these stand-in settings."""

    def write(backend="opencl", sku=None, policy=LENIENT, old=None, top=None, **new):
        def stack(settings):
            env = {f"STAND_IN_{key.upper()}": value for key, value in (settings or {}).items()}
            return {"backend": backend, "env": env}

        gpu = {"device": {"type": "gpu"}, "baseline": "old", "candidate": "new"} | (sku or {})
        stacks = {"old": stack(old), "new": stack(new)}
        matrix = {"version": 1, "stacks": stacks, "skus": {"gpu": gpu}, "policy": policy}
        project.write("matrix.yaml", json.dumps(matrix | (top or {})))

    return write
