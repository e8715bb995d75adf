"""Folders of made-up results, as users hand them to `compare`."""

import json
from datetime import timedelta

import numpy as np

from perfgate.gate.compare import compare_results
from perfgate.gate.sides import load_sides
from perfgate.model.run import Target
from perfgate.store.results import encode_run
from tests.support.runs import TODAY, measurement, result, run, times


class Folders:
    """Two sides, `old` and `new`, whose files each get noise of their own."""

    def __init__(self, root):
        self.root = root
        self._random = np.random.default_rng(0)

    def near(self, value):
        return value * self._random.normal(1, 0.002)

    def write(self, name, *documents):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(document) + "\n" for document in documents))

    def five(self, make, name="run{n}.json"):
        """Five repeats on each side, of what `make(side, number)` gives."""
        for side in ("old", "new"):
            for n in range(5):
                self.write(f"{side}/{name.format(n=n)}", make(side, n))

    def google(self, *benchmarks, program="./bench", **context):
        rows = [
            {"name": name, "family_index": index, "real_time": self.near(time), "time_unit": "us"}
            for index, (name, time) in enumerate(benchmarks)
        ]
        return {"context": {"executable": program} | context, "benchmarks": rows}

    def llama(self, model, seconds, **settings):
        samples = [self.near(seconds * 1e9) for _ in range(3)]
        row = {"build_commit": "abcdef12", "model_filename": f"/models/{model}.gguf"} | settings
        return row | {"n_prompt": 512, "n_gen": 0, "avg_ns": samples[0], "samples_ns": samples}

    def nvbench(self, cold=8e-6, batch=2e-6, device=0):
        summaries = [
            {
                "tag": f"nv/{kind}/time/gpu/mean",
                "data": [{"name": "value", "value": str(self.near(time))}],
            }
            for kind, time in (("cold", cold), ("batch", batch))
            if time
        ]
        state = {"name": f"Device={device} N=8", "summaries": summaries}
        return {"benchmarks": [{"name": "axpy", "states": [state]}]}

    def own(self, name, nodes, day=0, has_rate=True):
        def of_node(node):
            seed = self._random.integers(2**32)
            more = {"throughput": times(seed + 1, 10)} if has_rate else {}
            made = result("copy", times(seed, 10, process=0.002), ("median", "throughput"), **more)
            return measurement(made, target=Target("h100", node, "0000:17:00.0"))

        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(
            encode_run(run(*map(of_node, nodes), started=TODAY + timedelta(day)), path)
        )

    def compare(self, *globs, old="old", new="new"):
        return compare_results(*load_sides([self.root / old], [self.root / new], globs)).verdict


def put(folders, name, content):
    path = folders.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def outcomes(verdict):
    return {m.benchmark: m.outcome for m in verdict.metrics if m.metric == "median"}


def said(verdict, code):
    return " ".join(finding.message for finding in verdict.findings if finding.code == code)
