"""This module renders a report as one HTML page, which works offline and without its script."""

import re
from dataclasses import replace
from datetime import datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from perfgate.model.findings import Outcome, Trait
from perfgate.model.pairing import Comparison
from perfgate.model.units import count, format_value, some
from perfgate.report import plots, wording
from perfgate.report.answers import overview_of
from perfgate.report.groups import finding_groups
from perfgate.report.next_steps import Invocation
from perfgate.report.sections import pair_views, worst_of
from perfgate.scrubber.text import hide
from perfgate.version import __version__

MOST_ON_TOP = 4
MOST_MESSAGES = 200
MOST_LOGS = 30


def _prose(text: str) -> Markup:
    """Escapes a message, and sets what it has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(hide(text)))))


def _tone(outcome: str) -> str:
    """The class that colours a row or a tile. Only a verdict is amber, so that it stands out."""
    return "note" if outcome == Outcome.INCONCLUSIVE else outcome


def render_html(comparison: Comparison, started: datetime | None, made_by: Invocation) -> str:
    overview = overview_of(comparison, replace(made_by, started=started or made_by.started))
    return render_page(
        "gate.html",
        verdict=comparison.verdict,
        overview=overview,
        pairs=pair_views(overview.answers),
        started=overview.started,
        command=str(made_by),
        plots=plots,
        worst=worst_of,
        finding_groups=finding_groups,
        names_node=Trait.NAMES_NODE,
        most_on_top=MOST_ON_TOP,
        most_logs=MOST_LOGS,
        most_messages=MOST_MESSAGES,
    )


def _without_secrets(value: object) -> str:
    """Hides the secrets in a value. Markup is made of values that have been through here."""
    return value if isinstance(value, Markup) else hide(str(value))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("perfgate.report"),
        autoescape=True,
        finalize=_without_secrets,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["prose"] = _prose
    environment.globals |= {"tone": _tone, "count": count, "some": some}
    return environment


def render_page(template: str, **values: object) -> str:
    page = (
        _environment()
        .get_template(template)
        .render(
            version=__version__,
            symbols=wording.SYMBOLS,
            wording=wording,
            format_value=format_value,
            **values,
        )
    )
    return wording.without_controls(page)
