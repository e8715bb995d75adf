"""Opens pages in Chromium, and finds the text that a reader could not read.

The `browser` fixture is in conftest.py. Most tests need only `assert unreadable(browser, x) == []`.
"""

from contextlib import contextmanager
from pathlib import Path

LAPTOP, PHONE = 1280, 375
HOSTILE = '</script><img src=x onerror="document.title=1">\x1b[2J'
_FAULTS = Path(__file__).with_name("layout.js").read_text()


@contextmanager
def opened(browser, source, width=LAPTOP, scripts=True):
    """Opens a page's text or its Path. It fails if a script does, or the page asks for anything."""
    page = browser.new_page(
        viewport={"width": width, "height": 800},
        color_scheme="dark" if width == PHONE else "light",
        java_script_enabled=scripts,
        offline=True,
    )
    page.set_default_timeout(60_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda one: one.is_navigation_request() or faults.append(one.url))
    try:
        if isinstance(source, Path):
            page.goto(source.resolve().as_uri())
        else:
            page.set_content(source)
        yield page
        assert faults == []
    finally:
        page.close()


def layout_faults(page):
    """Unfolds the page, and names each text that is clipped, tiny or overlaps, in SVG too.

    It also says if the page scrolls sideways. A table may scroll within its own box.
    """
    return page.evaluate(_FAULTS)


def unreadable(browser, source, scripts=True):
    """The layout faults of a page at the widths of a laptop and of a phone."""
    faults = []
    with opened(browser, source, scripts=scripts) as page:
        for width in (LAPTOP, PHONE):
            page.set_viewport_size({"width": width, "height": 800})
            faults += [f"{width} px: {fault}" for fault in layout_faults(page)]
    return faults


def widths(page):
    """Shows the page at each width in turn, and checks its layout with the filters cleared."""
    for width in (LAPTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        yield width
        page.locator(".controls").evaluate("form => form.reset()")
        page.get_by_text("Show all").wait_for(state="hidden")
        assert layout_faults(page) == []


def follow(page, address):
    """Goes to another address of the page, as a link does, and waits for its script."""
    page.evaluate(
        """address => location.hash.slice(1) === address || new Promise((done) => {
            addEventListener("hashchange", () => done(), { once: true });
            location.hash = address;
        })""",
        address,
    )


def shown(page, selector):
    """The texts of the matching elements that can be seen, in their order on the page."""
    return [
        " ".join(t.split()) for t in page.locator(f"{selector} >> visible=true").all_inner_texts()
    ]
