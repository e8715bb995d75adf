"""Each page's controls and layout, at the widths of a laptop and of a phone."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from perfgate.bisect.bisection import Bisection
from perfgate.bisect.report import BisectReport
from perfgate.canary.outliers.finding import survey_sku
from perfgate.canary.outliers.report import SurveyReport
from perfgate.canary.report import FleetReport
from perfgate.gate.compare import compare_results
from perfgate.gate.report import GateReport
from perfgate.model.policy import Policy
from perfgate.store import documents
from tests.canary.test_canary import fleet
from tests.support import gates
from tests.support.browser import LAPTOP, PHONE, layout_faults, opened, shown, unreadable
from tests.support.fleet import visits_of
from tests.support.gates import GATE
from tests.support.recorded import FIXTURES, POLICIES, made_up
from tests.support.runs import TODAY, run


def page_of(comparison):
    return GateReport(comparison, GATE).render_html()


def widths(page):
    """Shows the page at each width in turn, and checks its layout with the filters cleared."""
    for width in (LAPTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        yield width
        page.locator(".controls").evaluate("form => form.reset()")
        page.get_by_text("Show all").wait_for(state="hidden")
        assert layout_faults(page) == []


@contextmanager
def sorted_by(page, table, column):
    """Three clicks go round to the first order."""
    button = page.locator(table).first.get_by_role("button", name=column)
    button.click()
    yield
    button.dblclick()


def test_the_pairs_of_a_gate_are_on_top_and_filtered_apart(browser):
    with opened(browser, page_of(gates.several())) as page:
        assert "against old on h100, a100 · 2026-06-01" in page.inner_text("h1")
        for _ in widths(page):
            assert shown(page, "header dt.tag") == [
                *["✕ REGRESSION"] * 2,
                "? INCONCLUSIVE",
                "✓ PASS",
            ]
            with sorted_by(page, "#p1 .metrics", "benchmark"):
                assert list(filter(None, shown(page, "#p1 th.name"))) == ["copy", "gemm", "launch"]
            page.get_by_label("Stack").select_option("good")
            assert [title.split()[-1] for title in shown(page, "h2")] == ["a100", "h100"]
            page.get_by_label("Failures only").check()
            assert shown(page, ".cell") == ["gemm ✕ crash"]
            page.get_by_label("SKU").select_option("h100")
            assert shown(page, "h2, output") == ["Nothing matches."]


def test_a_fleet_has_one_card_for_a_finding_and_a_row_for_each_device(browser):
    with opened(browser, page_of(gates.crowded(4, 2))) as page:
        for _ in widths(page):
            assert len(shown(page, ".finding")) == 1
            assert shown(page, ".devices tbody th")[:3] == ["n3", "n3", "n1"]
            with sorted_by(page, ".devices", "node"):
                assert shown(page, ".devices tbody th")[0] == "n0"
            page.get_by_label("Node").select_option("n0")
            assert (shown(page, ".finding"), shown(page, ".devices tbody th")) == ([], ["n0"] * 2)
            page.get_by_label("Node").select_option("n3")
            page.get_by_label("Name").fill("gemm")
            assert shown(page, ".cell") == ["gemm ✕ median 49.7% slower 2 devices of n3"]


def test_a_slowdown_is_above_the_lost_extensions_without_the_script(browser):
    with opened(browser, page_of(gates.buried()), PHONE, scripts=False) as page:
        first, card = page.locator(".cell").first, page.locator(".finding")
        assert "70.1× slower" in first.inner_text()
        assert first.bounding_box()["y"] < card.bounding_box()["y"]
        assert card.locator("li").count() == 45
        assert (shown(page, "input, select, button"), layout_faults(page)) == ([], [])


def test_only_the_verdict_of_an_inconclusive_page_is_amber_and_every_unit_fits(browser):
    sides = run(made_up(1, rounds=8)), run(made_up(2, rounds=8, stack="a-long-name-" * 6))
    html = page_of(compare_results([sides[0]], sides[1], True, POLICIES["limits"]))
    with opened(browser, html) as page:
        assert page.locator(".inconclusive").count() == 1
        assert page.inner_text(".headline").startswith("nothing with a known bound is more than")
        for _ in widths(page):
            table = page.locator(".scroll").first
            assert table.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_the_canary_page_is_filtered_and_stays_so_when_it_reloads(browser, tmp_path):
    verdict = fleet(6, "ab", **{f"b{n}": {"harm": 1.25} for n in range(1, 7)}).roll_out()
    html = FleetReport(verdict, GATE, TODAY).render_html()
    path = tmp_path / "report.html"
    path.write_text(html.replace("<style>", '<meta http-equiv="refresh" content="900"><style>'))
    with opened(browser, path) as page:
        assert "old to new · 2026-06-01" in page.inner_text("h1")
        for _ in widths(page):
            with sorted_by(page, "#s2 .heat", "node"):
                assert shown(page, "#s2 .heat tbody th")[::2] == [f"a{n}" for n in range(1, 7)]
            page.get_by_label("Failures only").check()
            page.get_by_label("Benchmark").fill("b0")
            page.get_by_label("Node").select_option("b2")
            assert shown(page, ".heat td") == ["✕ 25.2% slower"]
        page.get_by_label("SKU").select_option("a")
        page.reload()
        assert shown(page, "section h2") == ["a"]


def test_the_outliers_page_gathers_a_nodes_devices(browser):
    times = np.exp(np.random.default_rng(0).normal(0, 0.004, (20, 4)))
    times[0] *= 1.3
    times[1, 0], times[2, 0] = 0.8, 3
    survey = survey_sku("a", visits_of({f"n{n}": own for n, own in enumerate(times)}), Policy())
    with opened(browser, SurveyReport(survey, GATE).render_html()) as page:
        assert "3.0× slower on n2" in page.inner_text("header")
        for _ in widths(page):
            with sorted_by(page, "table", "change"):
                assert shown(page, "td:first-child") == ["n2", "n0", "n1"]
            page.get_by_label("Failures only").check()
            assert shown(page, "td:first-child") == ["n0", "n2"]
            page.get_by_label("Node").select_option("n0")
            assert "and 3 more" in shown(page, "tbody tr")[0]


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
