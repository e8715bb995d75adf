"""Defines the command `outliers`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from perfgate.cli.options import Globs, Json, OptionalMatrix
from perfgate.cli.selection import Skus
from perfgate.store.reports import OUTLIER_FILES

OUTLIERS_OUT = Path("reports/outliers")
_FILE_SECONDS = 0.05  # Reading and comparing a node's result takes about this long.


def outliers(
    folder: Annotated[Path, Argument(help="One result file for each node, named after it.")],
    skus: Skus = None,
    globs: Globs = None,
    matrix: OptionalMatrix = None,
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = OUTLIERS_OUT,
    as_json: Json = False,
) -> None:
    """Name the nodes and devices that differ from their peers. Exits 1 if there are any."""
    from perfgate.canary.outliers.folder import survey_folder
    from perfgate.canary.outliers.report import SurveyReport, render_survey_json
    from perfgate.cli import common
    from perfgate.store.owned import OwnedFolder

    OwnedFolder(out).check(*OUTLIER_FILES)
    with common.progress() as progress:
        progress.expect(_FILE_SECONDS * sum(1 for _ in folder.rglob("*")))
        survey = survey_folder(folder, common.plan_if_any(matrix), skus or (), globs or ())
        report = SurveyReport(survey, common.invocation())
    page = report.publish(out)
    common.conclude(report.document, render_survey_json(survey) if as_json else None, page)
    raise Exit(survey.exit_code)
