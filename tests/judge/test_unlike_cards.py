"""Cards of two models in one SKU are no evidence for each other."""

from dataclasses import replace

from tests.support.runs import CARD, fingerprint, judged, measurement, result, run, times


def test_a_tail_does_not_pass_by_the_processes_of_another_model():
    def node(seed):
        cards = (
            measurement(
                result("b", times([seed, n], 2, 1, 250, 0.001)),
                target=replace(CARD, device=f"card{n}"),
                loaded=fingerprint(model="H100" if n else "A100"),
                devices=8,
            )
            for n in range(8)
        )
        return run(*cards)

    verdict = judged([node(seed) for seed in range(5)], node(9), paired=False)
    assert [(m.device, m.metric) for m in verdict.metrics if m.outcome != "pass"] == [
        ("card0", "p99")
    ]
