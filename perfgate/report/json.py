"""This module renders a verdict as JSON, for programs to read."""

import json
from typing import Any

from perfgate.model.findings import Finding
from perfgate.model.verdict import Verdict
from perfgate.scrubber.records import scrubbed

VERSION = 1


def dump(kind: str, fields: dict[str, Any]) -> str:
    document = {"format": f"perfgate-{kind}", "version": VERSION} | scrubbed(fields)
    return json.dumps(document, indent=1, allow_nan=False, default=str) + "\n"


def _of_finding(finding: Finding) -> dict[str, Any]:
    fields = vars(finding) | {"remedy": finding.remedy}
    del fields["capability"]  # Only a bisect needs it apart from the message.
    return fields


def render_json(verdict: Verdict) -> str:
    lists = {
        "findings": [_of_finding(finding) for finding in verdict.findings],
        "metrics": [vars(metric) for metric in verdict.metrics],
        "diagnoses": [vars(diagnosis) for diagnosis in verdict.diagnoses],
        "pairs": [vars(pair) for pair in verdict.pairs],
    }
    return dump("verdict", vars(verdict) | lists)
