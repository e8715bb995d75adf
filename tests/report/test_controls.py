"""The filters and the sorting that all pages share, and the check of a page's layout."""

import pytest

from perfgate.report.document import Document
from perfgate.report.html import _environment
from tests.support.browser import PHONE, layout_faults, opened, shown, unreadable

ODD = '"><img src=x> </script>'
ROWS = [
    ("a100", ["n2", "n10"], "gemm", False, 9),
    ("h100", "n2", "copy/large", True, 10),
    ("h100", ODD, "copy/small", False, ""),
]
PAGE = """{% extends "page.html" %}
{% from "controls.html" import controls, item with context %}
{% block body %}{{ controls() }}
<a href="#gemm">to gemm</a>
<section data-group><h2>All</h2><table>
<thead><tr><th data-sort>name</th><th data-sort="down">size</th></tr></thead>
{% for sku, node, name, failed, size in rows %}
<tr id="{{ name }}"{{ item(sku=sku, stack="new", node=node, name=name, failed=failed) }}>
<th>{{ name }}</th><td data-value="{{ size }}">about {{ size }}</td></tr>
{% endfor %}
</table></section>{% endblock %}"""


@pytest.fixture(scope="module")
def html():
    page = _environment().from_string(PAGE)
    return page.render(rows=ROWS, document=Document(), command="", started=None)


def test_each_control_narrows_or_sorts_the_rows(browser, html):
    with opened(browser, html, PHONE) as page:

        def names():
            return shown(page, "tbody th")

        assert page.get_by_label("Stack").is_hidden()
        page.get_by_label("Failures only").check()
        assert names() == ["copy/large"]
        page.get_by_label("SKU").select_option("a100")
        assert (shown(page, "h2"), shown(page, "output")) == ([], ["Nothing matches."])
        assert layout_faults(page) == []
        page.get_by_text("to gemm").click()
        page.get_by_text("Show all").wait_for(state="hidden")
        assert len(names()) == 3
        page.get_by_label("Node").select_option("n2")
        assert names() == ["gemm", "copy/large"]
        page.get_by_label("Node").select_option(ODD)
        assert (names(), page.locator("img").count()) == (["copy/small"], 0)
        page.get_by_text("Show all").click()
        page.get_by_text("Show all").wait_for(state="hidden")
        page.get_by_label("Name").fill("LARGE copy")
        assert names() == ["copy/large"]
        page.get_by_label("Name").fill("")
        for column, expected in (
            ("size", ["copy/large", "gemm", "copy/small"]),
            ("size", ["gemm", "copy/large", "copy/small"]),
            ("name", ["copy/large", "copy/small", "gemm"]),
            ("name", ["gemm", "copy/small", "copy/large"]),
            ("name", ["gemm", "copy/large", "copy/small"]),
        ):
            page.get_by_role("button", name=column).click()
            assert names() == expected


def test_without_the_script_all_rows_show_and_no_control_does(browser, html):
    with opened(browser, html, scripts=False) as page:
        assert len(shown(page, "tbody th")) == 3
        assert shown(page, "input, select, button") == []


def test_the_layout_check_finds_each_kind_of_fault(browser):
    faults = unreadable(
        browser,
        """<svg width="200" height="60"><text x="30" y="20" text-anchor="end">97 kcalls/s</text>
        <text x="60" y="50">May 1</text><text x="70" y="50">May 2</text>
        <text x="150" y="20" font-size="4">small</text></svg>
        <details><p style="width: 30px; overflow: hidden">truncated</p></details>
        <p style="overflow: auto; width: 30px">reachable</p><p style="width: 600px">wide</p>""",
    )
    always = ["clipped: 97 kcalls/s", "tiny: small", "clipped: truncated", "overlap: May 1 | May 2"]
    assert faults == [
        *(f"1280 px: {fault}" for fault in always),
        *(f"375 px: {fault}" for fault in ["the page scrolls sideways", *always]),
    ]
