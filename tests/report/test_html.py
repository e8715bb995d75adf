"""The report, in a real browser."""

import shutil
from dataclasses import replace
from datetime import date

import pytest
from playwright.sync_api import sync_playwright

from perfgate.model.findings import Code, Fault
from perfgate.model.policy import Policy, Waiver
from perfgate.report.fleet_html import render_fleet_html
from perfgate.report.html import render_html
from perfgate.report.next_steps import Invocation
from perfgate.workflows.compare import compare_results
from tests.conftest import require
from tests.support.runs import CARD, TODAY, fingerprint, measurement, result, run, times
from tests.workflows.test_canary import fleet

HOSTILE = '<img src=x onerror="document.title=1">\x1b[2J'
CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)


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
    return render_html(
        compare_results([side(0, 1)], candidate, True, policy), TODAY, Invocation(("gate",))
    )


@pytest.fixture(scope="module")
def browser():
    require(CHROMIUM, "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_the_page_shows_all_offline_and_fits_the_screen(browser, html, tmp_path, width, scheme):
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())

    assert len(requests) == 1
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    if width > 1000:
        assert page.locator(".scroll").first.evaluate("box => box.scrollWidth <= box.clientWidth")
    header = page.inner_text("header")
    assert "Regression: do not ship" in header
    assert "slow median is 2.2 times slower" in header
    assert "false alarms at most 1%" in header
    assert page.locator(".grid .cell").count() == 6
    assert page.locator(".cell.regression").count() == 2

    row = page.locator("tr.regression", has_text="slow")
    band, point = (row.locator(part).bounding_box() for part in (".band", ".point"))
    assert point["x"] > band["x"] + band["width"]
    curves = page.locator("figure", has_text="slow")
    assert (
        curves.locator(".candidate").bounding_box()["y"]
        < curves.locator(".baseline").bounding_box()["y"]
    )

    text = page.inner_text("body")
    for expected in (
        "Waiver up to 50% until 2027-01-01: the vendor knows",
        "last words <img",
        "sha256 bb",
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
    page.set_content(render_fleet_html(verdict, TODAY, Invocation(("canary", "--apply"))))

    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert "STOP b: it harms b1, b2" in page.locator(".headline").first.inner_text()
    assert page.locator(".heat td.x").count() == 2
    assert page.locator("#s2 .heat tbody tr").count() == 11
    assert page.locator("tr", has_text="silent").inner_text().startswith("a3")
    text = page.inner_text("body")
    for expected in ("proved recovered", "Slow before", "a5 b", "wave 3", "driver 550.54"):
        assert expected in text
