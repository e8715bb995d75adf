"""The pages of the gate and of the outliers, in a real browser."""

import json
import re
from dataclasses import replace
from datetime import date
from urllib.parse import urlencode

import numpy as np
import pytest

import perfgate
from perfgate.canary.outliers.finding import survey_sku
from perfgate.canary.outliers.report import SurveyReport
from perfgate.gate.compare import compare_results
from perfgate.gate.report import GateReport
from perfgate.model.findings import Code, Fault
from perfgate.model.policy import Policy, Waiver
from perfgate.report.json import render_json
from tests.support import gates
from tests.support.browser import (
    HOSTILE,
    LAPTOP,
    PHONE,
    follow,
    layout_faults,
    opened,
    shown,
    widths,
)
from tests.support.fleet import visits_of
from tests.support.gates import GATE
from tests.support.recorded import FIXTURES, POLICIES, made_up
from tests.support.runs import CARD, fingerprint, measurement, result, run, times

LABELS = {"node": "Node", "device": "Device", "benchmark": "Benchmark"}


def page_of(comparison):
    return GateReport(comparison, GATE).render_html()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("upgraded") / "report.html"
    path.write_text(page_of(gates.upgraded()), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def tab(browser, report):
    with opened(browser, report) as page:
        yield page


@pytest.fixture(params=[LAPTOP, PHONE])
def page(tab, request):
    """The page of 40 nodes of 8 cards, without filters."""
    tab.set_viewport_size({"width": request.param, "height": 800})
    follow(tab, "")
    return tab


@pytest.fixture(scope="module")
def of_json():
    """The rows that the page must have, by the verdict's JSON."""
    verdict = json.loads(render_json(gates.upgraded().verdict))
    lost = [f for f in verdict["findings"] if f["code"] == "extension-lost"]
    return verdict["metrics"] + [f | {"benchmark": f["code"], "metric": ""} for f in lost]


def expected(of_json, failed="", name="", **wanted):
    def is_left(row):
        text = " ".join(row.get(key) or "" for key in ("benchmark", "metric", "node", "device"))
        return (
            all(row[key] == value for key, value in wanted.items())
            and all(word in text for word in name.lower().split())
            and (not failed or row["outcome"] == "regression")
        )

    return sorted(
        [f"{row['node']} {row['device']}", row["benchmark"], row["metric"], row["outcome"]]
        for row in filter(is_left, of_json)
    )


def rows(page):
    """Returns the table's rows that can be seen once it shows all."""
    return page.evaluate(
        """() => {
            const more = document.querySelector(".readings .further button");
            while (more?.checkVisibility()) more.click();
            return [...document.querySelectorAll(".readings tbody")]
                .filter((row) => row.checkVisibility())
                .map((row) => [...row.rows[0].cells].slice(0, 4).map((cell) => cell.textContent))
                .map(([where, benchmark, metric, tag]) => [where, benchmark, metric, tag.slice(2)]);
        }"""
    )


def test_each_filter_leaves_the_rows_of_the_json_and_is_in_the_address(page, of_json):
    for filters in (
        {"failed": "yes"},
        {"node": "n1", "name": "GEMM p99"},
        {"node": "n39"},
        {"device": "gpu5", "benchmark": "copy"},
        {"failed": "yes", "node": "n12"},
        {"failed": "yes", "node": "n9"},
    ):
        follow(page, "")
        for key, value in filters.items():
            if key == "failed":
                page.get_by_label("Failures only").press("Space")
            elif key == "name":
                page.get_by_label("Search").fill(value)
            else:
                page.get_by_label(LABELS[key], exact=True).select_option(value)
        wanted = expected(of_json, **filters)
        assert sorted(rows(page)) == wanted
        assert page.inner_text("output") == ("" if wanted else "Nothing matches.")
        assert page.url.endswith(f"#{urlencode(filters)}")
    follow(page, "sku=h100&stack=installed&device=gpu0")
    assert sorted(rows(page)) == expected(of_json, device="gpu0")
    assert len(shown(page, ".device > summary")) == 3
    follow(page, "stack=another")
    assert (rows(page), page.get_by_label("Stack").input_value()) == ([], "another")


def test_every_failure_is_reached_from_the_map_and_has_a_sign(page, of_json):
    assert set(shown(page, ".map td.failed")) == {"✕"}
    reached = []
    links = page.locator(".map td.failed a").evaluate_all("all => all.map((link) => link.hash)")
    for link in links:
        follow(page, link[1:])
        reached += [row for row in rows(page) if row[3] == "regression"]
    assert sorted(reached) == expected(of_json, failed="yes")


def test_a_node_shows_its_own_cards_worst_readings_and_logs(page):
    follow(page, "node=n1")
    assert shown(page, ".map thead th") == [f"gpu{card}" for card in range(8)]
    assert re.fullmatch(r"gemm ✕ 8 devices, worst n1 gpu0: \w+ 7\d.\d% slower", first_line(page))
    assert shown(page, ".finding.regression") == []
    for node in ("n7", "n8"):
        follow(page, f"node={node}&benchmark=gemm")
        assert shown(page, ".finding pre") == [f"the log of {node}"]
    follow(page, "node=n30")
    assert shown(page, ".map thead .failed") == ["gpu5"]
    assert layout_faults(page) == []


def first_line(page):
    return shown(page, ".map tbody th")[0]


def test_the_keyboard_leads_to_a_card_and_filters_and_folds_survive_a_reload(tab):
    follow(tab, "")
    tab.get_by_label("Search").focus()
    for key in ("Tab", "ArrowDown", *["ArrowRight"] * 4, "Enter"):
        tab.keyboard.press(key)
    tab.locator(".map thead th", has_text="gpu5").wait_for()
    tab.keyboard.press("Enter")
    tab.wait_for_url("**#*device=gpu5*")
    tab.reload()
    assert rows(tab) == [["n30 gpu5", "copy", "throughput", "regression"]]
    follow(tab, "node=n2")
    tab.get_by_text("Plots and facts of n2 · gpu3").click()
    tab.reload()
    assert shown(tab, ".device[open] > summary") == ["Plots and facts of n2 · gpu3 · H100"]


def test_sorting_takes_in_the_rows_that_are_not_drawn_yet(tab):
    follow(tab, "")
    button = tab.locator(".readings").get_by_role("button", name="where")
    button.dblclick()
    assert tab.locator(".readings .where").first.inner_text() == "n39 gpu7"
    button.click()
    assert tab.locator(".readings .where").first.inner_text() == "n3 gpu0"


def test_without_scripts_the_verdict_and_all_failures_show(browser, report, of_json):
    with opened(browser, report, PHONE, scripts=False) as page:
        assert "Regression: do not ship" in page.inner_text("h1")
        assert shown(page, "input, select, button, .map") == []
        failures = [row for row in rows(page) if row[3] == "regression"]
        assert sorted(failures) == expected(of_json, failed="yes")
        assert len(shown(page, ".finding.regression")) == 2


def test_without_scripts_a_fleets_further_failures_are_named_by_node():
    comparison = gates.buried()
    worst = comparison.verdict.metrics[0]
    metrics = tuple(replace(worst, node=f"n{node}") for node in range(500))
    html = page_of(replace(comparison, verdict=replace(comparison.verdict, metrics=metrics)))
    written = html[html.index('class="readings"') :]
    assert set(re.findall(r"\bn\d+\b", written)) == {metric.node for metric in metrics}


def test_the_pairs_of_a_gate_are_on_top_and_filtered_apart(browser):
    with opened(browser, page_of(gates.several())) as page:
        assert "against old on a100, h100 · 2026-06-01" in page.inner_text("h1")
        for _ in widths(page):
            assert shown(page, "header dt.tag") == [
                *["✕ REGRESSION"] * 2,
                "? INCONCLUSIVE",
                "✓ PASS",
            ]
            assert [cell[0] for cell in shown(page, ".map td.failed")] == ["✕", "✕", "?"]
            page.get_by_label("Stack").select_option("good")
            assert [title.split()[-1] for title in shown(page, "h2")] == ["a100", "h100"]
            page.get_by_label("Failures only").check()
            assert shown(page, ".map tbody th") == ["gemm ✕ a100 good gpu02: crash"]
            page.get_by_label("SKU").select_option("h100")
            assert shown(page, "h2, output") == ["Nothing matches."]


def test_a_slowdown_leads_the_lost_extensions_which_a_search_unfolds(browser):
    with opened(browser, page_of(gates.buried()), PHONE) as page:
        assert first_line(page) == "copy ✕ throughput 70.1× slower"
        assert (page.locator(".entry").count(), len(shown(page, ".entry"))) == (45, 1)
        page.get_by_label("Search").fill("extension_44")
        assert shown(page, ".entry") == ["the candidate no longer has cl_vendor_extension_44"]
        assert page.inner_text("output") == ""


def test_the_first_screen_says_what_why_and_what_next_and_every_unit_fits(browser):
    old, new = (
        perfgate.load(FIXTURES / f"bisect-1/pair/{name}.json.gz")
        for name in ("baseline", "candidate")
    )
    with opened(browser, page_of(compare_results([old], new)), PHONE) as page:
        header = page.locator("header")
        for said in ("do not ship", "times slower", "device time from", "perfgate bisect"):
            assert said in header.inner_text()
        assert header.bounding_box()["y"] + header.bounding_box()["height"] < 800
    old, new = run(made_up(1, rounds=8)), run(made_up(2, rounds=8, stack="a-long-name-" * 6))
    with opened(browser, page_of(compare_results([old], new, True, POLICIES["limits"]))) as page:
        for _ in widths(page):
            table = page.locator(".readings .scroll")
            assert table.evaluate("box => box.scrollWidth <= box.clientWidth")


def test_users_text_stays_text_and_the_plots_point_the_right_way(browser):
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
    html = page_of(comparison)
    assert "\x1b" not in html
    with opened(browser, html) as page:
        assert page.locator("script[src], img").count() == 0
        assert "False alarms at most 1%" in page.inner_text("header")
        row = page.locator(".readings .regression", has_text="2.2× slower").first
        band, point = (row.locator(part).bounding_box() for part in (".band", ".point"))
        assert point["x"] > band["x"] + band["width"]
        curves = page.locator(".curves figure", has_text="slow")
        old, new = (curves.locator(side).bounding_box() for side in (".baseline", ".candidate"))
        assert new["y"] < old["y"]
        text = " ".join(page.locator("section, .finding").all_text_contents())
        for said in (
            "Waiver up to 50% until 2027-01-01: the vendor knows",
            "last words </script><img",
            "sha256 bb",
            "Not run here: slow, waived",
            "Gated on the median alone: waived",
        ):
            assert said in text
        link = page.locator(".map tbody th a", has_text="<img")
        follow(page, link.get_attribute("href")[1:])
        assert {benchmark for _, benchmark, *_ in rows(page)} == {HOSTILE.replace("\x1b", "?")}


def test_among_many_nodes_only_the_outliers_have_columns_of_their_own(browser):
    levels = np.exp(np.random.default_rng(0).normal(0, 0.004, (100, 4)))
    levels[:45] *= 1.3
    levels[70, 2] = 3
    visits = visits_of({f"n{n}": of_node for n, of_node in enumerate(levels)})
    survey = survey_sku("a", visits, Policy())
    with opened(browser, SurveyReport(survey, GATE).render_html()) as page:
        for _ in widths(page):
            columns = shown(page, ".map thead th")
            assert [columns[0], *columns[40:]] == ["n70", "6 other nodes", "54 other nodes"]
        follow(page, page.locator(".map td.gathered.failed a").get_attribute("href")[1:])
        named = {f"{outlier.node} {outlier.device}" for outlier in survey.outliers}
        assert {where for where, *_ in rows(page)} == named
        follow(page, "node=n70")
        assert [outcome for *_, outcome in rows(page)] == ["worse", *["like its peers"] * 3]
