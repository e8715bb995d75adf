"""The site and the command, on one grid that has every kind of cell."""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from markdown_it import MarkdownIt

from perfgate.grid.site import publish_site
from perfgate.ledger import ageing, folder
from perfgate.model.errors import InputError
from tests.conftest import Project
from tests.support.browser import LAPTOP, PHONE, layout_faults, opened, shown
from tests.support.lab import Lab

LONG = "nvidia-570.133.20-open-with-cuda-12.8-and-nccl-2.26"
ODD = "<b>a|b</b> [l](x) `c`"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    skus, today = lab.matrix["skus"], lab.now
    skus |= {"mi300x": skus["h100"], "b200": skus["h100"]}
    lab.matrix["stacks"] |= {LONG: {}, "edited": {}}
    until = (datetime.now(UTC) + timedelta(days=9)).date()
    waiver = {"sku": "b200", "benchmark": "a", "ceiling": "50%", "expires": until, "reason": ODD}
    lab.matrix["waivers"] = [waiver]
    lab.now = today - timedelta(days=100)
    lab.gate(with_report=True)
    lab.now = today
    lab.gate("other", a=1.3, with_report=True)
    lab.gate(LONG, b="noisy")
    lab.gate("edited")
    lab.gate(sku="mi300x", a="broken")
    lab.gate("other", sku="mi300x", k=["a"])
    lab.gate(sku="b200", a=1.2)
    lab.matrix["stacks"]["edited"] = {"env": {"A": "1"}}
    lab.plan()
    (lab.results / ODD.replace("/", "")).touch()
    return lab


@pytest.fixture(scope="module")
def site(lab):
    done = Project(lab.path.parent)("grid")
    assert done.code == 0, done.err
    assert re.search(r"h100 +– untested ★ +✓ pass +✕ regression +\? inconclusive +stale", done.out)
    # A site must work from any address.
    return shutil.move(lab.path.parent / "reports/grid", lab.path.parent / "moved site")


def publish(lab, out):
    return publish_site(out, lab.grid(), folder.read(lab.results), lab.plan())


def test_the_json_has_every_cell_and_no_link_is_dead(site):
    cells = json.loads((site / "grid.json").read_text())["cells"]
    codes = {
        ("partial" if c["partial"] else c["outcome"], c["stale"]): c["exit_code"] for c in cells
    }
    assert (len(cells), codes) == (
        15,
        {
            ("pass", False): 0,
            ("partial", False): 3,
            ("waived", False): 0,
            ("regression", False): 1,
            ("inconclusive", False): 3,
            ("untested", False): 3,
            ("pass", True): 3,
            ("broken", False): 4,
        },
    )
    links = {cell["report"] for cell in cells} - {None}
    for page in ("index.html", "history.html"):
        links.update(re.findall(r'<a [^>]*href="([^"#]+)', (site / page).read_text()))
    assert {"index.html", "history.html"} < links
    assert [link for link in links if link.startswith("/") or not (site / link).is_file()] == []


def test_markdown_has_the_table_and_names_stay_text(site):
    page = MarkdownIt("commonmark").enable("table").render((site / "grid.md").read_text())
    assert (page.count("<td>"), page.count("<a href="), "<b>" in page) == (18, 7, False)
    assert re.search(r"✕ regression</a><br>against old<br>[\d-]{10}<br>a median: \S+ slower", page)


def test_a_script_gets_the_cells_code_and_nothing_is_written(lab, site):
    done = Project(lab.path.parent)("grid", "--sku", "h100", "--stack", "other", "--json")
    (cell,) = done.verdict["cells"]
    assert (done.code, cell["outcome"], "is not a kept result" in done.err) == (
        1,
        "regression",
        True,
    )
    assert (lab.path.parent / cell["report"]).is_file()
    assert not (lab.path.parent / "reports/grid").exists()


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_each_control_works_and_no_label_is_clipped(browser, site, width):
    with opened(browser, site / "index.html", width) as page:
        rows, cells = ".matrix tbody th", ".matrix td .tag"
        page.get_by_label("Failures only").check()
        assert (shown(page, rows), len(shown(page, ".recent tbody tr"))) == (["h100", "mi300x"], 3)
        assert shown(page, cells) == [
            "✕ regression",
            "? inconclusive",
            "stale, was pass",
            "! broken",
        ]
        page.get_by_role("button", name="Show all").click()
        page.get_by_role("button", name="Show all").wait_for(state="hidden")
        page.get_by_label("Stack", exact=True).select_option("new")
        assert shown(page, cells) == ["✓ pass", "! broken", "≈ waived"]
        page.get_by_label("SKU", exact=True).select_option("mi300x")
        page.get_by_label("Stack", exact=True).select_option("")
        page.get_by_label("Stack name").fill("oth")
        assert shown(page, cells) == ["✓ pass, partial"]
        page.locator(".matrix summary >> visible=true").click()
        assert "only a ran" in shown(page, ".matrix details")[0]
        page.get_by_role("button", name="Show all").click()
        page.get_by_role("button", name="Show all").wait_for(state="hidden")
        page.get_by_role("button", name="outcome").click()
        assert shown(page, ".recent .tag")[:2] == ["✕ regression", "! broken"]
        assert layout_faults(page) == []
        page.locator(".matrix").get_by_role("link", name="✓ pass", exact=True).click()
        assert "The full page is no longer kept" in page.inner_text("body")
        assert layout_faults(page) == []


def test_the_page_reads_without_its_script(browser, site):
    with opened(browser, site / "index.html", PHONE, scripts=False) as page:
        assert (len(shown(page, ".matrix td")), shown(page, ".controls")) == (15, [])
        assert "new ✓ pass" in shown(page, ".matrix td")[1]
        assert ODD.replace("/", "") in page.inner_text("body")


def test_a_dozen_stacks_fit_a_laptop(browser, tmp_path):
    lab = Lab(tmp_path)
    lab.matrix["stacks"] |= {f"nvidia-5{n}0.54.15": {} for n in range(1, 10)}
    lab.gate(a=1.3)
    lab.gate("other", a="noisy")
    with opened(browser, publish(lab, tmp_path / "site")) as page:
        assert page.locator(".scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
        assert layout_faults(page) == []
        assert re.search(r"regression \S+ slower .*against old", shown(page, ".matrix td")[1])


def test_a_pass_shows_the_regression_that_it_cleared(browser, tmp_path):
    lab = Lab(tmp_path)
    lab.gate(baseline="other", a=3)
    lab.gate()
    with opened(browser, publish(lab, tmp_path / "site"), PHONE) as page:
        assert re.search(r"✓ pass.*regression on [\d-]+, against other", shown(page, "td")[1])
        assert layout_faults(page) == []


def test_a_report_says_that_its_pass_is_partial_or_stale_and_leads_back(browser, tmp_path):
    lab, out = Lab(tmp_path), tmp_path / "site"
    lab.gate(with_report=True)
    lab.gate("other", k=["a"], with_report=True)
    with opened(browser, publish(lab, out), PHONE) as page:

        def seen_behind(label):
            page.locator(".matrix").get_by_role("link", name=label, exact=True).click()
            said = page.inner_text("body")
            assert layout_faults(page) == []
            page.get_by_role("link", name="The grid").click()
            return said

        said = seen_behind("✓ pass, partial")
        assert ("It is partial: only a ran" in said, "safe to ship" in said) == (True, False)
        assert "safe to ship" in seen_behind("✓ pass")
        for env, label in (("edited", "stale, was pass"), ("new", "✓ pass")):
            lab.matrix["stacks"]["new"]["env"]["DRIVER"] = env
            publish(lab, out)
            page.reload()
            said = seen_behind(label)
            assert ("It is stale: " in said) == ("safe to ship" not in said) == (env == "edited")


def test_a_dot_opens_the_rows_of_its_own_node(browser, tmp_path):
    lab = Lab(tmp_path, nodes=("n1", "n2"))
    for _ in range(2):
        lab.gate(with_report=True)
    with opened(browser, publish(lab, tmp_path / "site").with_name("history.html")) as page:
        page.locator("figure", has_text="n2").first.locator(".dots a").last.click()
        page.get_by_role("button", name="Show all").wait_for()
        assert shown(page, ".readings tbody .where") == ["n2", "n2"]


def test_the_site_of_one_sku_or_stack_has_no_other(lab, tmp_path):
    for name, skus, stacks, other in (("a", ["b200"], [], "h100"), ("b", [], ["other"], LONG)):
        ledger = folder.read(lab.results)
        publish_site(tmp_path / name, lab.grid(skus, stacks), ledger, lab.plan())
        texts = {p.name: p.read_text() for p in (tmp_path / name).rglob("*.*") if p.is_file()}
        assert "<figure" in texts["history.html"]
        assert [file for file, text in texts.items() if other in text] == []


def test_a_stack_does_not_pass_for_a_sku_that_has_only_run_others(tmp_path):
    lab = Lab(tmp_path)
    lab.matrix["stacks"] |= {"r535": {}, "r550": {}}
    like = lab.matrix["skus"]["h100"]
    lab.matrix["skus"]["a100"] = like | {"baseline": "r535", "candidate": "r550"}
    lab.gate()
    assert (lab.grid(["h100"], ["new"]).exit_code(), lab.grid([], ["new"]).exit_code()) == (0, 3)
    assert ("a100", "new") in {(cell.sku, cell.stack) for cell in lab.grid().cells}


def pages_in(out):
    return {path: path.read_bytes() for path in out.rglob("*.html") if path.name != "index.html"}


def test_published_pages_stay_when_their_results_are_gone(tmp_path):
    lab, out = Lab(tmp_path), tmp_path / "site"
    lab.gate(with_report=True)
    lab.gate("other")
    publish(lab, out)
    pages = pages_in(out)
    lab.results.rename(tmp_path / "elsewhere")
    publish(lab, out)
    assert (len(pages), pages_in(out)) == (3, pages)


@pytest.mark.parametrize("how", ["as a copy", "in place", "by an editor that renames"])
def test_an_edited_page_stays(tmp_path, how):
    lab, out = Lab(tmp_path), tmp_path / "site"
    lab.gate(with_report=True)
    publish(lab, out)
    (page,) = (out / "reports").glob("*.html")
    text = page.read_text() + "<p>This is the fan of gpu07.</p>"
    if how == "as a copy":
        page = page.with_stem(f"{page.stem}-annotated")
    elif how != "in place":
        page.unlink()
    page.write_text(text)
    publish(lab, out)
    ageing.age(lab.results, lab.now + timedelta(days=100))
    publish(lab, out)
    assert page.read_text() == text


def test_a_page_follows_its_report_and_the_users_index_is_not_replaced(tmp_path):
    lab, out = Lab(tmp_path), tmp_path / "site"
    lab.gate(with_report=True)
    (entry,) = lab.entries()
    page, whole = out / "reports" / f"{entry.name}.html", entry.report.read_text()
    entry.report.write_text("half a pa")
    publish(lab, out)
    assert ageing.is_short(page)
    entry.report.write_text(whole)
    (out / ".perfgate-files.json").unlink()  # CI systems drop hidden files.
    publish(lab, out)
    assert re.sub(r"(?s)<!--grid .*<!--/grid-->", "", page.read_text()) == whole
    ageing.age(lab.results, lab.now + timedelta(days=100))
    publish(lab, out)
    assert ageing.is_short(page)
    (out / "index.html").write_text("my home page")
    with pytest.raises(InputError, match=r"index\.html: this file has changed"):
        publish(lab, out)


def test_a_page_to_which_nothing_leads_is_only_linked(tmp_path, monkeypatch):
    monkeypatch.setattr("perfgate.grid.site.MOST_IN_HISTORY", 1)
    monkeypatch.setattr("perfgate.grid.site.FEWEST_OF_SKU", 1)
    lab, out = Lab(tmp_path), tmp_path / "site"
    lab.gate(with_report=True)
    lab.gate(with_report=True)
    for _ in range(2):
        publish(lab, out)
        assert [entry.report.stat().st_nlink for entry in lab.entries()] == [2, 1]
    ageing.age(lab.results, lab.now + timedelta(days=100))
    publish(lab, out)
    assert [ageing.is_short(page) for page in (out / "reports").iterdir()] == [True, True]


def test_a_key_in_a_page_of_the_first_release_is_not_published(tmp_path):
    lab, key = Lab(tmp_path), "nvapi-" + "Zq7x" * 16
    lab.gate(with_report=True)
    lab.as_first_release({"report.html": f"<p>{key} was slow</p>".encode()})
    (entry,) = lab.entries()
    earlier = tmp_path / "earlier/reports" / f"{entry.name}.html"
    earlier.parent.mkdir(parents=True)
    earlier.hardlink_to(entry.report)
    for site in ("earlier", "new"):
        page = publish(lab, tmp_path / site).parent / "reports" / earlier.name
        assert page.read_text().startswith("<p>[hidden] was slow</p>")
    assert key in entry.report.read_text()


def test_before_any_gate_all_is_untested(tmp_path):
    lab = Lab(tmp_path)
    assert "no result is kept yet" in publish(lab, tmp_path / "site").read_text()
    assert (lab.answer(), lab.results.exists()) == (("untested", 3), False)
