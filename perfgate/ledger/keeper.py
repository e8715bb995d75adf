"""Adds a command's result to the ledger, and turns whatever goes wrong with that into a warning."""

import gzip
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from perfgate.ledger import ageing, folder
from perfgate.ledger.loads import loaded_by_node
from perfgate.ledger.pairs import Scope, with_evidence
from perfgate.ledger.sheets import sheet_of
from perfgate.model.errors import InputError
from perfgate.model.pairing import Comparison
from perfgate.model.record import PairResult, Record, RecordKind, Sheet, Standing
from perfgate.model.run import Measurement, Run
from perfgate.node.probes.host import host_name
from perfgate.report import wording
from perfgate.report.folder import Files, encoded
from perfgate.store.reports import BISECT, CANARY, REPORT, VERDICT
from perfgate.version import __version__

SummedUp = tuple[Record, Sequence[Sheet]]
_DIGITS = 6


def keep(
    matrix: Path, summed_up: Callable[[], SummedUp], warn: Callable[[str], None], files: Files
) -> None:
    """Takes the verdict, the page and the samples from the report's files.

    The verdict is known by now, and nothing that happens here may change it.
    """
    failure = "this result is not kept"
    try:
        ledger, contents = folder.folder_of(matrix), encoded(files)
        record, sheets = summed_up()
        record = replace(record, host=host_name(), perfgate=__version__)
        lasting = {
            f"{name}.gz": _packed(contents[name])
            for name in (VERDICT, CANARY, BISECT)
            if name in contents
        }
        heavy = {name: contents[name] for name in (REPORT, *ageing.SAMPLES) if name in contents}
        entry = folder.add(ledger, record, sheets, lasting, heavy)
        failure = "old samples are not deleted"
        ageing.age(ledger, datetime.now(UTC), spared=entry.folder)
    except InputError as error:
        warn(f"warning: {failure}: {error}")
    except Exception as error:
        warn(f"warning: {failure}, by a bug in perfgate: {error!r}")


def sum_up_gate(kind: RecordKind, scope: Scope, comparison: Comparison, run: Run) -> SummedUp:
    plan = scope.selection.plan
    record = Record(
        kind,
        run.started or datetime.now(UTC),
        comparison.verdict.outcome.value,
        tuple(_pairs_of_gate(scope, comparison, run)),
        against=plan.earlier.name if plan.earlier else None,
    )
    sheets = [sheet_of(one, plan.policy) for one in run.measurements]
    return record, [sheet for sheet in sheets if sheet.columns]


def _pairs_of_gate(scope: Scope, comparison: Comparison, run: Run) -> Iterator[PairResult]:
    for pair in comparison.verdict.pairs:
        sku, own = scope.matrix.skus[str(pair.sku)], comparison.of_pair(pair)
        verdict, waivers = own.verdict, scope.selection.plan.policy.waivers
        outcome, reason = Standing(pair.outcome.value), wording.headline(verdict)
        baselines = [one.baseline for one in own.pairings]
        # A node that could not be reached or changed names no stack, and must not go unrecorded.
        for stack in [pair.stack] if pair.stack else scope.candidates or sku.candidates:
            result = scope.pair(sku.name, stack, pair.baseline, outcome, reason)
            yield replace(
                with_evidence(result, verdict.metrics, verdict.findings, waivers, run.day),
                loaded=loaded_by_node(one.candidate for one in own.pairings if one.candidate),
                baseline_loaded=loaded_by_node(b for b in baselines if isinstance(b, Measurement)),
            )


def _packed(document: bytes) -> bytes:
    """A verdict stays for good, and most of its size would be digits that are only noise."""
    rounded = json.loads(document, parse_float=lambda text: float(f"{float(text):.{_DIGITS}g}"))
    return gzip.compress(json.dumps(rounded, separators=(",", ":")).encode() + b"\n", mtime=0)
