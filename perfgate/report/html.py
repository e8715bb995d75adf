"""Shows a document as one HTML page, which works offline and without its script."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from perfgate.model.findings import Outcome
from perfgate.model.metrics import kind_of
from perfgate.model.units import count, format_value, some
from perfgate.report import words
from perfgate.report.document import Document, Tone
from perfgate.scrubber.text import hide
from perfgate.version import __version__


def render_page(template: str, document: Document, command: str = "", **values: object) -> str:
    """Returns a page that opens with the document, above the plots and filters of the template.

    `command` is the one that made it.
    """
    return render_template(template, document=document, command=command, **values)


def render_template(template: str, **values: object) -> str:
    return words.without_controls(_environment().get_template(template).render(values))


def _prose(text: str) -> Markup:
    """Escapes a message, and sets what it has in backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(hide(text)))))


def _tone(outcome: str) -> str:
    """Returns the class that colours a row or a tile.

    Only a verdict is amber, so that it stands out.
    """
    return "note" if outcome == Outcome.INCONCLUSIVE else outcome


def _without_secrets(value: object) -> str:
    """Hides the secrets in a value. Markup is made of values that have been through here."""
    if isinstance(value, Markup):
        return value
    return str(value) if isinstance(value, float) else hide(str(value))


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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["prose"] = _prose
    environment.globals |= {
        "tone": _tone,
        "count": count,
        "some": some,
        "version": __version__,
        "symbols": {outcome: Tone(outcome).symbol for outcome in Outcome},
        "words": words,
        "format_value": format_value,
        "kind_of": kind_of,
    }
    return environment
