"""A run as a table with one row for each sample."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgate.model.metrics import TIME_SERIES, is_metric, kind_of

if TYPE_CHECKING:
    from perfgate.model.run import Result, Run

COLUMNS = (
    *("started", "sku", "node", "device", "stack", "driver", "benchmark", "series"),
    *("round", "block", "value", "unit", "better", "throttled"),
)


def _unit(result: "Result", series: str) -> tuple[str, int]:
    if series == "latency":
        return result.benchmark.unit, result.benchmark.sign
    if is_metric(series):
        return kind_of(series).unit, kind_of(series).sign
    return "s" if series in TIME_SERIES else "B", 1


def tidy(run: "Run") -> pd.DataFrame:
    frames = []
    for one in run.measurements:
        where = {"started": run.started} | vars(one.target)
        where["stack"] = one.stack.name if one.stack else None
        where["driver"] = one.fingerprint.device.driver if one.fingerprint else None
        for result in one.results:
            throttle = result.telemetry.get("throttle")
            for name, series in result.series.items():
                rounds, (unit, sign) = np.repeat(series.rounds, series.counts), _unit(result, name)
                marked = np.isin(rounds, throttle.rounds[throttle.values > 0]) if throttle else None
                own = {
                    "benchmark": result.benchmark.name,
                    "series": name,
                    "round": rounds,
                    "block": np.repeat(series.blocks, series.counts),
                    "value": series.values,
                    "unit": unit,
                    "better": "lower" if sign > 0 else "higher",
                    "throttled": marked,
                }
                frames.append(pd.DataFrame(where | own).astype({"throttled": "boolean"}))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=list(COLUMNS))
