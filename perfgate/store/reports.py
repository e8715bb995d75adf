"""The files of a report folder."""

from pathlib import Path

LATEST = Path("reports/latest")
REPORT, VERDICT, BISECT = "report.html", "verdict.json", "bisect.json"
BASELINE, CANDIDATE = "baseline.json.gz", "candidate.json.gz"
JUNIT, SUMMARY, METRICS = "junit.xml", "summary.md", "metrics.prom"
PAIR = "pair"  # within a bisect's: the report of its last good and first bad stack
