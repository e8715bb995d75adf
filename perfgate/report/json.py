"""The verdict for programs."""

import json
from typing import Any

from perfgate.model.verdict import Verdict

VERSION = 1


def dump(kind: str, fields: dict[str, Any]) -> str:
    document = {"format": f"perfgate-{kind}", "version": VERSION} | fields
    return json.dumps(document, indent=1, allow_nan=False, default=str) + "\n"


def render_json(verdict: Verdict) -> str:
    lists = {
        "findings": [vars(finding) | {"remedy": finding.remedy} for finding in verdict.findings],
        "metrics": [vars(metric) for metric in verdict.metrics],
        "diagnoses": [vars(diagnosis) for diagnosis in verdict.diagnoses],
    }
    return dump("verdict", vars(verdict) | lists)
