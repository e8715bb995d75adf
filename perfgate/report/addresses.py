"""Builds the part of an address that opens a page with its filters set."""

from urllib.parse import quote, urlencode

from perfgate.scrubber.text import hide


def view_of(**filters: str | None) -> str:
    """Returns a fragment such as `#sku=h100&stack=new`. The keys are those of controls.html."""
    chosen = {key: hide(value) for key, value in filters.items() if value}
    return f"#{urlencode(chosen, quote_via=quote)}" if chosen else ""
