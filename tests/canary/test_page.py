"""The page of a rollout, in a browser that stays open while the operator works."""

import json
import time

import pytest

from perfgate.canary.report import FleetReport
from perfgate.canary.status import verdict_so_far
from perfgate.cli.withdrawal import withdraw_verdict
from perfgate.matrix.hosts import expand_nodes, fold_nodes
from perfgate.report.next_steps import Invocation
from tests.canary.test_canary import fleet
from tests.canary.test_trust import APPLY, ROLLBACK, at_hook, kill
from tests.support.browser import LAPTOP, PHONE, layout_faults, opened, shown
from tests.support.fleet import MemoryJournal
from tests.support.sequences import Site


def after_its_timer(page):
    """Lets the page reload by itself, and returns its heading."""
    with page.expect_navigation():
        page.evaluate("void setTimeout(window.timer)")
    return page.inner_text("h1")


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_an_open_page_follows_status_a_pause_a_death_and_a_rollback(browser, tmp_path, width):
    report, seen = tmp_path / "reports/canary/report.html", []

    def status():
        withdraw_verdict(["canary", "status"])
        seen.append(after_its_timer(page).split("\n")[0])
        site.cli("canary", "status")
        seen.append(after_its_timer(page).split("\n")[0])
        return shown(page, "#s1 .whereabouts tr")

    def paused():
        assert status() == ["on new 1 a1", "waiting 4 a2, a3, a4, a5"]
        page.locator("#metrics-a summary").click()
        site.cli("canary", "resume")
        at_hook(site, "apply", "a3", lambda: (status(), kill()))
        site.at_tick = {site.ticks + 1: site.at_tick[1]}

    with Site(tmp_path, waves=[1, "100%"], approve=True) as site:
        site.run(f"{APPLY} --node a1 --sku a")
        with opened(browser, report, width) as page:
            page.add_init_script(
                "{ const real = setTimeout;"
                "  setTimeout = (call, ms) => ms > 999 ? (window.timer = call) : real(call, ms); }"
            )
            page.reload()
            site.at_wait = paused
            site.run(f"{APPLY} --sku a")
            assert "stack not known 1 a3" in status()
            site.land()
            assert "a3" in status()[0]
            assert seen[1::2] == [f"? Canary: {s}" for s in ("paused", "running", "died", "died")]
            assert seen[2::2] == seen[1:-1:2]  # While `status` works, the last page stays.

            page.get_by_label("Node", exact=True).select_option("a1")
            withdraw_verdict(ROLLBACK.split()[1:])
            assert after_its_timer(page) == "Canary: no verdict yet"
            assert not report.with_name("canary.json").exists()
            at_hook(site, "rollback", "a1", status)
            assert site.run(ROLLBACK).code == 0
            assert seen[-1] == "✕ Canary: STOP, rolling back"
            assert after_its_timer(page).startswith("✕ Canary: STOP\n")
            assert shown(page, ".whereabouts tr") == ["on old 5 a1, a2, a3, a4, a5"]
            assert page.get_by_label("Node", exact=True).input_value() == "a1"
            assert page.locator("#metrics-a").evaluate("fold => fold.open")
            assert layout_faults(page) == []
    (sku,) = json.loads(report.with_name("canary.json").read_text())["skus"]
    assert {node["stack"] for node in sku["nodes"]} == {"old"}


def test_one_harmed_node_stands_out_among_1000_and_silence_shows(browser, tmp_path):
    world = fleet(1000, a7={"harm": 1.4})
    journal = MemoryJournal(world.begun)
    world.roll_out(journal, only=[f"a{n}" for n in range(1, 10)])
    verdict = verdict_so_far(journal.rollout, tmp_path, "process 1")
    html = FleetReport(verdict, Invocation()).render_html()
    # On a busy machine, the page would reload itself while it is read.
    (tmp_path / "report.html").write_text(html.replace("location.reload()", "null"))
    with opened(browser, tmp_path / "report.html") as page:
        for width in (LAPTOP, PHONE):
            page.set_viewport_size({"width": width, "height": 800})
            assert shown(page, ".map thead th")[0] == "a7"
            assert len(shown(page, ".map thead th")) < 8
            assert shown(page, ".whereabouts tr") == [
                "on new 8 a1, a2, a3, a4, a5, a6, a8, a9",
                "waiting 991 a[10-1000]",
                "on old 1 a7",
            ]
            assert layout_faults(page) == []
        assert "running" in page.title()
        page.clock.set_fixed_time(time.time() + 600)
        page.reload()
        assert page.inner_text("h1").startswith("! Canary: died? No news for 10 minutes")


def test_folded_names_expand_to_the_same_nodes():
    names = [*expand_nodes("gpu[08-11,13]", "n[9-10,010]", "r[1-2]n[1-3].site"), "big", "big7"]
    assert fold_nodes(names)[:3] == ["big", "gpu[08-11,13]", "n[9-10,010]"]
    assert sorted(expand_nodes(*fold_nodes(names))) == sorted(names)
