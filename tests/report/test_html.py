"""The report, in a real browser."""

from dataclasses import replace
from datetime import date

import pytest

import perfgate
from perfgate.bisect.bisection import Bisection
from perfgate.bisect.report import BisectReport
from perfgate.canary.report import FleetReport
from perfgate.gate.compare import compare_results
from perfgate.gate.report import GateReport
from perfgate.model.findings import Code, Fault
from perfgate.model.policy import Policy, Waiver
from perfgate.report.next_steps import Invocation
from perfgate.store import documents
from perfgate.store.reports import LATEST
from tests.canary.test_canary import fleet
from tests.store.test_documents import FIXTURES
from tests.support.runs import CARD, TODAY, fingerprint, measurement, result, run, times

HOSTILE = '<img src=x onerror="document.title=1">\x1b[2J'


@pytest.fixture(scope="module")
def html():
    def side(seed, factor, **more):
        results = [
            result("slow", times(seed) * factor**3),
            result("waived", times(seed + 1) * factor, ("median",)),
            result(HOSTILE, times(seed + 2)),
        ]
        other = measurement(results[2], target=replace(CARD, sku="a100"))
        return run(measurement(*results, **more), other)

    crash = Fault(Code.CRASH, "it died", HOSTILE, log=f"last words {HOSTILE}")
    policy = Policy(
        waivers=(Waiver("the vendor knows", date(2027, 1, 1), benchmark="waived", ceiling=0.5),)
    )
    candidate = side(5, 1.3, stack="new", loaded=fingerprint("bb"), faults=(crash,))
    comparison = compare_results([side(0, 1)], candidate, True, policy)
    return GateReport(comparison, Invocation(("gate",), started=TODAY)).render_html()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_the_page_shows_all_offline_and_fits_the_screen(browser, html, tmp_path, width, scheme):
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())

    assert len(requests) == 1
    assert page.locator("script[src], img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    if width > 1000:
        assert page.locator(".scroll").first.evaluate("box => box.scrollWidth <= box.clientWidth")
    header = page.inner_text("header")
    assert "Regression: do not ship" in header
    assert "slow median is 2.2 times slower" in header
    assert "False alarms at most 1%" in header
    assert page.locator(".grid .cell").count() == 4
    assert page.locator(".cell.regression").count() == 2

    row = page.locator("tr.regression", has_text="2.2× slower").first
    band, point = (row.locator(part).bounding_box() for part in (".band", ".point"))
    assert point["x"] > band["x"] + band["width"]
    curves = page.locator("figure", has_text="slow")
    assert (
        curves.locator(".candidate").bounding_box()["y"]
        < curves.locator(".baseline").bounding_box()["y"]
    )

    text = page.text_content("body")
    for expected in (
        "Waiver up to 50% until 2027-01-01: the vendor knows",
        "last words <img",
        "sha256 bb",
        "Not run here: slow, waived",
        "Gated on the median alone: waived",
    ):
        assert expected in text


def test_control_characters_do_not_reach_the_page(html):
    assert "\x1b" not in html


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_the_fleet_page_leads_with_the_worst_sku_and_names_its_nodes(browser, width, scheme):
    harmed = {f"b{n}": {"harm": 1.25} for n in range(1, 13)}
    world = fleet(12, "ab", a3={"faults": {"old": Code.NODE_SILENT}}, a5={"slow": 1.3}, **harmed)
    verdict = world.roll_out()
    verdict = replace(verdict, skus=(replace(verdict.skus[0], notes=(HOSTILE,)), verdict.skus[1]))
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    page.set_content(FleetReport(verdict, Invocation(("canary", "--apply")), TODAY).render_html())

    assert page.locator("script[src], img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert "STOP b: it harms b1, b2" in page.locator(".finding .headline").first.inner_text()
    assert page.locator(".heat td.x").count() == 2
    assert page.locator("#s2 .heat tbody tr").count() == 11
    assert page.locator("tr", has_text="silent").inner_text().startswith("a3")
    text = page.inner_text("body")
    for expected in ("proved recovered", "Slow before", "a5 b", "wave 3", "driver 550.54"):
        assert expected in text


def opened(browser, html, width, scheme):
    """Without scripts, as a CI system's viewer has it."""
    page = browser.new_page(
        viewport={"width": width, "height": 800}, color_scheme=scheme, java_script_enabled=False
    )
    page.set_content(html)
    assert page.locator("script[src], img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_the_first_screen_says_what_why_and_what_next(browser, width, scheme):
    sides = (
        perfgate.load(FIXTURES / f"bisect-1/pair/{name}.json.gz")
        for name in ("baseline", "candidate")
    )
    comparison = compare_results([next(sides)], next(sides))
    header = opened(
        browser,
        GateReport(comparison, Invocation(("gate",), out=LATEST)).render_html(),
        width,
        scheme,
    ).locator("header")
    for said in ("do not ship", "times slower", "device time from", "perfgate bisect", "repeat"):
        assert said in header.inner_text()
    assert header.bounding_box()["y"] + header.bounding_box()["height"] < 800


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_the_bisect_page_plots_each_measured_release(browser, width, scheme):
    found = documents.load(Bisection, FIXTURES / "bisect-1/bisect.json")
    page = opened(
        browser,
        BisectReport(replace(found, reason=HOSTILE), Invocation(), TODAY).render_html(),
        width,
        scheme,
    )
    assert page.locator(".point").count() == len(found.points) - 1
    good, bad = (row.locator(".point").bounding_box()["x"] for row in page.locator(".chosen").all())
    assert bad > good + 50
    assert [row.inner_text().split()[:3] for row in page.locator(".chosen").all()] == [
        ["2024.2.2", "✓", "good"],
        ["2025.0.0", "✕", "bad"],
    ]
