"""The runner opens a session on each of a SKU's devices in turn, and hands it to a job."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from perfgate.measure.benchmarks import select
from perfgate.measure.selection import Selection
from perfgate.measure.session import Session
from perfgate.measure.survey import ready_stacks, reserve_devices
from perfgate.measure.telemetry import Telemetry
from perfgate.model.plan import Plan
from perfgate.model.run import Measurement
from perfgate.model.units import count
from perfgate.progress import Progress

# A stack that is measured alone gets this many rounds. More do not lessen the drift between runs.
RUN_ROUNDS = 20


def on_each_device(
    selection: Selection,
    sku_name: str,
    stacks: Sequence[str],
    work: Callable[[Session], None] | None,
    progress: Progress,
) -> list[tuple[Measurement, ...]]:
    """Does the work wherever it can be done. Each device gives one measurement for each stack."""
    plan, measured = selection.plan, []
    sku, timeout = plan.skus[sku_name], plan.policy.of(sku_name).timeout
    with_peers = any(one.workload == "copy" for one in select(plan, sku, selection.globs))
    reserve = partial(
        reserve_devices, sku, timeout=timeout, with_peers=with_peers, resources=selection.resources
    )
    with (
        ready_stacks([plan.stack(name) for name in stacks], progress) as ready,
        closing(reserve(ready, progress)) as devices,
    ):
        for reserved in devices:
            with closing(Telemetry(reserved.device)) as telemetry:
                session = Session(selection, reserved, telemetry, progress)
                if work and reserved.device and session.benchmarks:
                    progress.detail(
                        f"{sku.name}: {_compared(plan, stacks)} on {reserved.device.name}, "
                        f"{count(len(session.benchmarks), 'benchmark')}"
                    )
                    work(session)
            measured.append(tuple(session.measurements()))
    return measured


def _compared(plan: Plan, stacks: Sequence[str]) -> str:
    if plan.earlier:
        return f"the working tree against {plan.earlier.name}, under {stacks[0]}"
    return " against ".join(reversed(stacks))
