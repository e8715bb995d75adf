"""The history of the kept results, and its page in a real browser."""

import json
import re
import shutil
from dataclasses import replace
from datetime import timedelta
from functools import reduce

import pytest

from perfgate.history.history import history, history_beside, render_kept_history
from perfgate.history.page import HistoryReport
from perfgate.history.report import render_history_json
from perfgate.judge.summaries import merge, summarise
from perfgate.ledger import folder as ledger
from perfgate.ledger.sheets import sheet_of
from perfgate.model.policy import Policy
from perfgate.model.record import Record
from perfgate.model.run import Target
from perfgate.report.next_steps import Invocation
from perfgate.store.baselines import write_baselines
from perfgate.store.results import encode_run
from tests.history.test_history import write_runs
from tests.support.browser import LAPTOP, PHONE, layout_faults, opened, shown, unreadable
from tests.support.runs import TODAY, measurement, result, run, times

HOSTILE = '<img src=x onerror="document.title=1">'
BIG, SMALL = Target("h100", "gpu01", "gpu0"), Target("a100", "gpu02", "gpu0")
OTHER = Target("a100", "gpu03", "gpu0")


def measured(day, target, stack, launch=1.0, copy=1.0):
    both = ("median", "throughput")
    quick, slow = times(day, 5) * launch / 9.7, times(day + 99, 5) * copy
    results = (
        result("launch", quick, both, throughput=quick),
        result("copy", slow, both, {"bytes_moved": 2**20}, throughput=slow),
    )
    return measurement(*results, target=target, stack=stack)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """After a stored baseline of r550, r560 launches four times slower. r570 runs beside r560.

    One node of another SKU copies slowly for three nights, and later launches faster.
    """
    root = tmp_path_factory.mktemp("site")
    stored = [summarise(measured(n, BIG, "r550"), TODAY + timedelta(n)) for n in range(4)]
    write_baselines(root / "baselines", [reduce(merge, stored)])
    for day in range(3, 20):
        sides = [measured(day, BIG, "r560", 4), measured(day, BIG, "r570", 2)]
        if day == 3:  # The baseline's last run was taken from this gate.
            sides = [measured(day, BIG, "r550")]
        sides.append(measured(day, SMALL, "r550", 0.8 if day > 14 else 1, 1 + (8 <= day <= 10) / 2))
        sides.append(measured(day, OTHER, "r550"))
        record = Record("gate", TODAY + timedelta(day), "pass")
        sheets = [sheet_of(side, Policy()) for side in sides]
        ledger.add(root / ledger.FOLDER, record, sheets, {"report.html": b"<h1>day %d" % day})
    return root


@pytest.fixture(autouse=True)
def _beside_the_matrix(monkeypatch):
    monkeypatch.delenv(ledger.VARIABLE, raising=False)


@pytest.fixture(scope="module")
def page_file(site):
    found = history([site / ledger.FOLDER, site / "baselines"], (), None)
    return HistoryReport(found, Invocation(("history",))).publish(site / "reports/my history")


def test_stored_baselines_and_gates_are_one_line_with_a_driver_change(site):
    found = history_beside(site / "matrix.yaml", (), None)
    assert [one.name for one in found.runs] == ["stored baseline"] * 3 + ["gate"] * 17
    lines = {(t.stack, t.benchmark, t.unit): t for t in found.trends if t.target.sku == "h100"}
    assert {key: len(trend.runs) for key, trend in lines.items() if trend.changes} == {
        ("r560", "launch", "s"): 20,
        ("r560", "launch", "calls/s"): 20,
    }
    (change,) = lines["r560", "launch", "calls/s"].changes
    assert (change.run, change.size) == (4, pytest.approx(3, abs=0.1))
    assert change.cause == "the stack went from r550 to r560"
    assert (len(lines), len(lines["r560", "copy", "B/s"].runs)) == (8, 20)


def test_the_command_reads_the_kept_results_and_names_what_is_damaged(project):
    done = project("history")
    assert (done.code, "no measurement has been kept here" in done.err) == (2, True)
    for day in range(9):
        sheets = [sheet_of(measured(day, BIG, "r550", 2.5 if day > 4 else 1), Policy())]
        record = Record("gate", TODAY + timedelta(day), "pass")
        entry = ledger.add(project.folder / ledger.FOLDER, record, sheets)
    (entry.folder / ledger.LEVELS).write_bytes(b"cut")
    done = project("history", "-k", "launch")
    assert done.out.startswith("slower on h100 / gpu0 at 6 Jun 2026")
    assert "launch throughput: 2.5× slower (97." in done.out
    assert f"{entry.folder.name}/{ledger.LEVELS}: " in done.out
    document = json.loads((project.folder / "reports/history/history.json").read_text())
    assert [round(t["changes"][0]["size"], 1) for t in document["trends"]] == [1.5, 1.5]


def test_a_folder_may_hold_kept_results_among_others(site, tmp_path):
    shutil.copytree(site / ledger.FOLDER, tmp_path / "runner-a" / ledger.FOLDER)
    for day in (19, 20):  # The first of these gates was kept too.
        path = tmp_path / f"{day}.json"
        made = run(measured(day, OTHER, "r550"), started=TODAY + timedelta(day))
        path.write_bytes(encode_run(made, path))
    found = history([tmp_path], (), None)
    assert ([one.name for one in found.runs], found.left_out) == (["gate"] * 17 + ["20.json"], ())


def test_a_huge_history_lists_points_only_for_what_changed(site):
    found = history_beside(site / "matrix.yaml", (), None)
    whole, short = (json.loads(render_history_json(found, most)) for most in (1000, 100))
    assert (whole["abridged"], short["abridged"]) == (False, True)
    assert all(len(trend["values"]) >= 16 for trend in whole["trends"])
    assert all(bool(trend["values"]) == bool(trend["changes"]) for trend in short["trends"])


def test_a_site_chooses_where_each_point_leads(site):
    kept = ledger.read(site / ledger.FOLDER)
    page = render_kept_history(kept, lambda one: f"reports/{one.name}.html", site / "baselines")
    addresses = set(re.findall(r'<a href="([^"#]+)"', page))
    assert addresses == {f"reports/{entry.name}.html" for entry in kept.entries}


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_each_control_and_link_of_the_page(browser, page_file, width):
    with opened(browser, page_file, width) as page:
        assert re.fullmatch(
            r"✕ History: launch \w+ is 4.0× slower since 5 Jun 2026", page.inner_text("h1")
        )
        assert "the stack went from r550 to r560" in page.inner_text("header")
        assert shown(page, ".when") == ["5 Jun 2026", "16 Jun 2026", "12 Jun 2026", "9 Jun 2026"]
        assert "undone at 12 Jun 2026" in shown(page, ".what")[3]
        assert "80.0 kcalls/s" in page.locator("text.level").all_text_contents()
        assert len(set(page.locator("#chart-1 text.date").all_text_contents())) == 3
        assert page.text_content("#chart-1 text.upgraded") == "r560"
        assert page.get_attribute("#chart-1 .bars", "d").count("M") == 20

        page.get_by_role("button", name="When").click()
        assert shown(page, ".when") == ["16 Jun 2026", "12 Jun 2026", "9 Jun 2026", "5 Jun 2026"]
        page.get_by_role("button", name="Largest change").click()
        assert shown(page, ".when")[:2] == ["5 Jun 2026", "9 Jun 2026"]
        page.get_by_role("button", name="Where").click()
        assert shown(page, ".when")[-1] == "5 Jun 2026"

        def left():
            counts = len(shown(page, ".event")), len(shown(page, "figure"))
            page.get_by_role("button", name="Show all").click()
            page.wait_for_function("!document.querySelector('figure[hidden]')")
            return counts

        page.get_by_label("Still worse only").check()
        assert left() == (1, 2)
        page.get_by_label("SKU").select_option("a100")
        assert left() == (3, 8)
        page.get_by_label("Node").select_option("gpu03")
        assert left() == (0, 4)
        page.get_by_label("Stack").select_option("r570")
        assert left() == (0, 4)
        page.get_by_label("Benchmark").fill("copy med")
        assert left() == (2, 4)

        assert layout_faults(page) == []
        page.locator(".what a").first.click()
        assert page.locator("figure:target").count() == 1
        page.locator("#chart-1 .dots a").nth(7).click()
        assert page.inner_text("h1") == "day 7"


def test_each_dot_of_120_nights_opens_its_own_night_and_sku(browser, tmp_path):
    days = [*range(70), *range(250, 300)]
    sheets = [sheet_of(measured(0, target, "r550"), Policy()) for target in (BIG, SMALL)]
    for day in days:
        factor = (1.3 if day >= 250 else 1) + day * 7 % 5 / 1000
        of_day = [sheets[0], replace(sheets[1], values=sheets[1].values * factor)]
        ledger.add(tmp_path / ledger.FOLDER, Record("gate", TODAY + timedelta(day), "pass"), of_day)
    kept = ledger.read(tmp_path / ledger.FOLDER)
    html = render_kept_history(kept, lambda entry: f"{(entry.record.started - TODAY).days}.html")
    with opened(browser, html) as page:
        gap = "no run for 181 days, from 9 Aug 2026 to 6 Feb 2027"
        assert gap in page.inner_text("header")
        assert (page.text_content("#chart-1 .band"), gap in page.inner_text("#chart-1")) == (
            gap,
            True,
        )
        page.evaluate(
            "addEventListener('click', event => { event.preventDefault();"
            "  clicked.push(event.target.closest('a')?.getAttribute('href')); }, true)"
        )
        for width in (LAPTOP, PHONE):
            page.set_viewport_size({"width": width, "height": 800})
            page.evaluate("clicked = []; document.querySelector('#chart-1').scrollIntoView()")
            boxes = page.locator("#chart-1 circle").evaluate_all(
                "dots => dots.map(dot => dot.getBoundingClientRect().toJSON())"
            )
            for box in boxes:  # A mouse points at whole pixels.
                x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
                page.mouse.click(round(x), round(y))
            own = "sku=a100&stack=r550&node=gpu02"
            assert page.evaluate("clicked") == [f"{day}.html#{own}" for day in days]
            assert layout_faults(page) == []


def test_the_page_is_whole_without_its_script(browser, page_file):
    with opened(browser, page_file, scripts=False) as page:
        assert (len(shown(page, ".event")), len(shown(page, "figure"))) == (4, 16)
        assert shown(page, "form") == []


def test_no_label_is_clipped_whatever_the_unit_and_users_text_stays_text(browser, tmp_path):
    found = history([write_runs(tmp_path / "runs")], (), None)
    step = found.trends[0]
    odd = [
        replace(
            step,
            benchmark=HOSTILE * 3,
            unit=unit,
            values=factor * step.values**power,
            fitted=factor * step.fitted**power,
            intervals=None,
        )
        for unit, factor, power in [
            ("calls/s", 9.7e8, 1), ("FLOP/s", 1e17, 1), ("B", 1e13, 1), ("cores", 1, 1),
            ("B/cycle", -1e9, 1), (HOSTILE, 1e14, 1), ("s", 1e115, 30), ("s", 0, 1),
        ]
    ]  # fmt: skip
    found = replace(found, trends=(*found.trends, *odd), left_out=(HOSTILE,))
    html = HistoryReport(found, Invocation()).render_html(lambda _: HOSTILE)
    assert ("<img" in html, unreadable(browser, html)) == (False, [])
