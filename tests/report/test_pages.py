"""The canary's and the bisect's controls and layout, at the widths of a laptop and of a phone."""

import re
from contextlib import contextmanager
from dataclasses import replace

from perfgate.bisect.bisection import Bisection
from perfgate.bisect.report import BisectReport
from perfgate.canary.report import FleetReport
from perfgate.model.findings import Code
from perfgate.store import documents
from tests.canary.test_canary import fleet
from tests.support.browser import HOSTILE, opened, shown, unreadable, widths
from tests.support.gates import GATE
from tests.support.recorded import FIXTURES
from tests.support.runs import TODAY


@contextmanager
def sorted_by(page, table, column):
    """Three clicks go round to the first order."""
    button = page.locator(table).first.get_by_role("button", name=column)
    button.click()
    yield
    button.dblclick()


def test_the_bisect_page_is_filtered_and_fits_long_names(browser):
    found = documents.load(Bisection, FIXTURES / "bisect-1/bisect.json")
    with opened(browser, BisectReport(found, GATE, TODAY).render_html()) as page:
        for _ in widths(page):
            with sorted_by(page, "table", "change"):
                assert shown(page, "tbody th")[0] == "2025.0.0"
            page.get_by_label("Failures only").check()
            page.get_by_label("Release").fill("2026")
            assert shown(page, "tbody th") == ["2026.2.1"]
    long = replace(found, reason="x" * 200)
    assert unreadable(browser, BisectReport(long, GATE, TODAY).render_html(), scripts=False) == []


def test_the_fleet_page_leads_with_the_worst_sku_and_names_its_nodes(browser):
    harmed = {f"b{n}": {"harm": 1.25} for n in range(1, 13)}
    world = fleet(12, "ab", a3={"faults": {"old": Code.NODE_SILENT}}, a5={"slow": 1.3}, **harmed)
    verdict = world.roll_out()
    verdict = replace(verdict, skus=(replace(verdict.skus[0], notes=(HOSTILE,)), verdict.skus[1]))
    with opened(browser, FleetReport(verdict, GATE, TODAY).render_html()) as page:
        assert page.locator("script[src], img").count() == 0
        assert "old to new · 2026-06-01" in page.inner_text("h1")
        assert "b: it harms b1, b2" in page.inner_text("header")
        assert page.locator("#s2 tr", has_text="silent").inner_text().startswith("a3")
        text = page.inner_text("body")
        for expected in ("proved recovered", "Slow before", "a5 b", "wave 3", "driver 550.54"):
            assert expected in text
        for _ in widths(page):
            page.get_by_label("Failures only").check()
            assert shown(page, ".map thead th") == ["b b1", "b b2", "a a3"]
            page.locator(".map tr", has_text="b0").locator("td a").last.click()
            page.wait_for_function("document.querySelectorAll('.readings tbody').length === 1")
            assert re.fullmatch(
                r"b b2 b0 median ✕ regression 2\d.\d% slower", *shown(page, ".readings tbody")
            )


def test_the_bisect_page_plots_each_measured_release(browser):
    found = documents.load(Bisection, FIXTURES / "bisect-1/bisect.json")
    html = BisectReport(replace(found, reason=HOSTILE), GATE, TODAY).render_html()
    with opened(browser, html, scripts=False) as page:
        assert page.locator("script[src], img").count() == 0
        assert page.locator(".point").count() == len(found.points) - 1
        good, bad = (
            row.locator(".point").bounding_box()["x"] for row in page.locator(".chosen").all()
        )
        assert bad > good + 50
        assert [row.inner_text().split()[:3] for row in page.locator(".chosen").all()] == [
            ["2024.2.2", "✓", "good"],
            ["2025.0.0", "✕", "bad"],
        ]
