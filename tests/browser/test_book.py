"""The built book, in a real browser."""

import functools
import http.server
import json
import os
import re
import threading
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import pytest

import ladderkit as lk
from ladderkit.paths import BOOK

pytestmark = pytest.mark.xdist_group("book")

SOURCES = sorted(
    path.relative_to(BOOK.parent)
    for path in BOOK.rglob("*")
    if path.suffix in (".md", ".ipynb") and ".ipynb_checkpoints" not in path.parts
)
PHONE = {"width": 375, "height": 700}
NARROW = {"width": 360, "height": 700}
LAPTOP = {"width": 1280, "height": 800}
REPOSITORY = "https://github.com/example/course"
MOVED = "book/academy/12_hopper.html"
CLIPPED = """boxes => boxes
  .filter(box => box.clientWidth && box.scrollWidth > box.clientWidth + 1)
  .map(box => box.textContent.slice(0, 80))"""
# The states that are not whole, name no source, or whose figures leave the sliders' screen.
# One that is only a drawing must be read aloud. Sliders over a function that the cell names show
# whatever it returns, which must follow the sliders, and name its source if it is a time.
EVERY_STATE = """(experiment, height) => {
  const code = experiment.closest(".cell").querySelector(".cell_input")?.textContent ?? "";
  const isOwn = code.includes("experiments.sliders(");
  const seen = new Set();
  const sliders = [...experiment.querySelectorAll("input[type=range]")];
  const faults = sliders.length ? [] : ["no sliders"];
  const kinds = new Set();
  const visit = ([slider, ...rest]) => {
    for (let stop = 0; slider && stop <= slider.max; stop++) {
      slider.value = stop;
      visit(rest);
    }
    if (slider) return;
    sliders[0].dispatchEvent(new Event("input", { bubbles: true }));
    const view = experiment.querySelector(".lk-frame");
    const refusal = view.querySelector(".lk-problem");
    const drawing = view.querySelector("table, .lk-speed") ? null : view.querySelector("img");
    const figures =
      view.querySelector("table") ?? refusal ?? view.querySelector(".lk-speed") ?? drawing;
    const reach = figures.getBoundingClientRect().bottom - sliders[0].getBoundingClientRect().top;
    const sourced = /(Measured|Recorded) on|Counted by|Computed by/.test(view.textContent);
    const spoken = !drawing || experiment.querySelector("[aria-live]").textContent === drawing.alt;
    const [pictures, rows] = ["img", "tr"].map(tag => view.querySelectorAll(tag).length);
    seen.add(figures.alt ?? figures.textContent);
    const timed = /\\d ?[nµm]?s\\b|FLOP|B\\/s/.test(view.textContent + drawing?.alt);
    if (!refusal) kinds.add(`${pictures} pictures and ${isOwn ? rows > 1 : rows} rows`);
    const whole = isOwn
      ? !refusal && (sourced || !timed) && spoken
      : refusal || (pictures && sourced && spoken);
    if (reach > height || !whole || view.textContent.includes("No recording")) {
      faults.push(sliders.map(each => each.ariaValueText) + view.textContent.slice(0, 200));
    }
  };
  visit(sliders);
  if (isOwn && seen.size < 3) faults.push("its figures do not follow the sliders");
  return [...faults.slice(0, 3), ...(kinds.size === 1 ? [] : [`states differ: ${[...kinds]}`])];
}"""
# The texts with backticks that are neither a listing nor printed output.
BACKTICKS = """article => {
  const copy = article.cloneNode(true);
  copy.querySelectorAll("code, script, pre:not(.lk-fault, .lk-problem)").forEach(x => x.remove());
  return copy.textContent.match(/.{0,40}`.{0,40}/g) ?? [];
}"""
# Jupyter Book declares this twice on every page.
NOT_OURS = "THEBE_JS_URL"
# The texts whose brightness is close to that of the first opaque background behind them.
FAINT = """(elements, theme) => {
  document.documentElement.dataset.theme = theme;
  const channels = (element, name) => getComputedStyle(element)[name].match(/[\\d.]+/g).map(Number);
  const brightness = ([red, green, blue]) => 0.3 * red + 0.59 * green + 0.11 * blue;
  const behind = element => {
    const colour = channels(element, "backgroundColor");
    return colour[3] < 0.5 ? behind(element.parentElement) : colour;
  };
  return elements
    .filter(text => Math.abs(brightness(channels(text, "color")) - brightness(behind(text))) < 100)
    .map(text => text.textContent);
}"""


@pytest.fixture(scope="module")
def html(browser, tmp_path_factory):
    """The book's folder. LADDERKIT_BUILT_BOOK names one already built, for REPOSITORY."""
    if built := os.environ.get("LADDERKIT_BUILT_BOOK"):
        return Path(built)
    pytest.importorskip("jupyter_book", reason="needs Jupyter Book")
    import build_book

    output = tmp_path_factory.mktemp("book")
    assert build_book.build(output, REPOSITORY) == 0
    return output / "_build/html"


@pytest.fixture(scope="module")
def site(html):
    """The address at which the book is served."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=html)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def phone(browser):
    """Its pages share one cache, as a reader's do."""
    with browser.new_context(viewport=PHONE) as context:
        yield context


@pytest.fixture
def page(phone, site):
    """A phone's page. The test fails on an outside request, a missing file or a script's error."""
    faults = []

    def check_host(request):
        if not request.url.startswith((site, "blob:", "data:")):
            faults.append(f"asks another host for {request.url}")

    page = phone.new_page()
    page.add_init_script("localStorage.clear()")
    page.on("request", check_host)
    page.on("response", lambda got: got.status >= 400 and faults.append(f"lacks {got.url}"))
    page.on("pageerror", lambda error: NOT_OURS in error.message or faults.append(error.message))
    yield page
    page.close()
    assert faults == []


@dataclass
class Links(HTMLParser):
    """Where a page's links lead, and where links to it can land."""

    targets: set[str] = field(default_factory=set)
    anchors: set[str] = field(default_factory=lambda: {""})

    def __post_init__(self):
        super().__init__()

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.anchors.add(attrs.get("id"))
        if tag == "a" and attrs.get("href"):
            self.targets.add(attrs["href"])


@functools.cache
def links_of(path):
    links = Links()
    links.feed(path.read_text(encoding="utf-8"))
    return links


def broken_links(html, name):
    for link in links_of(html / name).targets:
        if not urlsplit(link).scheme:
            address, anchor = urldefrag(urljoin(f"/{name}", link))
            target = html / unquote(urlsplit(address).path).lstrip("/")
            if not target.is_file() or (anchor and unquote(anchor) not in links_of(target).anchors):
                yield link


def resize(page, size):
    page.set_viewport_size(size)
    page.evaluate("new Promise(requestAnimationFrame)")  # Which follows the page's own handlers


def tagged(tag):
    """The code cells with this tag, by the name of their page."""
    found = {}
    for source in (each for each in SOURCES if each.suffix == ".ipynb"):
        for cell in json.loads((BOOK.parent / source).read_bytes())["cells"]:
            if tag in cell["metadata"].get("tags", []):
                found.setdefault(source.stem, []).append("".join(cell["source"]))
    return found


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_page(source, html, site, page):
    name = source.with_suffix(".html").as_posix()
    assert (html / name).is_file(), f"{source} is not in _toc.yml"
    assert (html / name).stat().st_size <= 1_500_000
    assert list(broken_links(html, name)) == []

    page.goto(site + name)
    page.eval_on_selector_all(".lk-reveal", "folds => folds.forEach(fold => fold.open = true)")
    page.evaluate("window.MathJax?.startup?.promise?.then(() => true)")
    unseen = "images => images.filter(i => !i.naturalWidth).map(i => i.alt || i.src.slice(0, 80))"
    assert page.eval_on_selector_all("img[src]", unseen) == []
    assert page.locator(".math:not(:has(mjx-container)), mjx-merror").all_inner_texts() == []
    assert page.eval_on_selector_all("div.math, div.math > *", CLIPPED) == []
    for frames in page.locator(".lk-frames").all():
        assert frames.evaluate(EVERY_STATE, PHONE["height"]) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    for theme in ("light", "dark"):
        assert page.eval_on_selector_all(".lk-table :is(th, td), .lk-note", FAINT, theme) == []

    page.eval_on_selector_all("details", "folds => folds.forEach(fold => fold.open = true)")
    for size in (PHONE, NARROW):
        resize(page, size)
        assert page.eval_on_selector_all(".lk-table, .lk-stacked td", CLIPPED) == []
    resize(page, LAPTOP)
    assert page.locator(".lk-stacked").all_inner_texts() == []
    boxes = (
        ".bd-article :is(pre, .lk-table, .output, div.math > *, .pst-scrollable-table-container)"
    )
    assert page.eval_on_selector_all(boxes, CLIPPED) == []
    assert page.locator(".bd-article").evaluate(BACKTICKS) == []


def page_of(name):
    (source,) = (each for each in SOURCES if each.stem == name)
    return source.with_suffix(".html").as_posix()


def open_page(page, site, name):
    page.goto(site + page_of(name))


def test_a_slider_moves_its_figures_and_agrees_with_them_after_back(site, page):
    open_page(page, site, "04_register_tiling")
    frames = page.locator(".lk-frames").first
    slider, state = frames.get_by_role("slider").first, frames.locator(".lk-state")
    start, speeds = slider.input_value(), set()
    slider.press("Home")
    for _ in range(int(slider.get_attribute("max")) + 1):
        assert slider.get_attribute("aria-valuetext") in state.text_content()
        speeds.add(said := frames.locator(".lk-speed, .lk-problem").first.text_content())
        slider.press("ArrowRight")
    assert len(speeds) >= 3 and frames.locator("[aria-live]").text_content() == said

    if slider.input_value() == start:
        slider.press("Home")
    open_page(page, site, "papers")
    page.go_back()
    page.wait_for_timeout(200)  # A browser restores a form once the page has loaded.
    restored = slider.get_attribute("aria-valuetext"), state.text_content()
    slider.dispatch_event("input")
    assert (slider.get_attribute("aria-valuetext"), state.text_content()) == restored


def test_each_spoiler_hides_its_cell_and_all_up_to_the_next_heading(site, page):
    spoilers = tagged("spoiler")
    assert spoilers
    for name, cells in spoilers.items():
        open_page(page, site, name)
        assert page.locator(".lk-reveal:not([open]) > script + .tag_spoiler").count() == len(cells)
        assert not page.locator(".lk-reveal section, .lk-reveal + :not(section)").count()
        assert not page.locator(".tag_spoiler:visible").count()
        page.locator(".lk-reveal > summary").first.press("Enter")
        assert page.locator(".tag_spoiler:visible").count() == 1


def test_a_spoiler_shows_on_paper_for_a_link_or_a_search_and_without_scripts(browser, site, page):
    name = min(tagged("spoiler"))
    address, cell = site + page_of(name), page.locator(".tag_spoiler").first
    page.route("**/ladder.js*", lambda route: route.fulfill(body=""))
    page.goto(address)
    assert not cell.is_visible()  # It is shut while the page is parsed, so it cannot flash.
    page.unroute_all()

    page.goto(address)
    page.emulate_media(media="print")
    cell.wait_for()
    page.emulate_media(media="screen")
    cell.wait_for(state="hidden")
    inside = cell.locator("pre[id]").first.get_attribute("id")
    page.goto(f"{address}#{inside}")
    cell.wait_for()
    word = max(re.findall(r"\b[a-z]+\b", cell.locator("pre").first.text_content()), key=len)
    page.goto(f"{site}search.html?q={word}")
    page.locator(f"#search-results a[href$='{name}.html']").first.click()
    cell.wait_for()

    with browser.new_context(java_script_enabled=False) as plain:
        page = plain.new_page()
        page.goto(address)
        assert page.locator(".tag_spoiler").first.is_visible()


def test_checks_are_absent_and_setup_is_folded_under_its_comment(html, site, page):
    checks, setups = tagged("remove-cell"), tagged("setup")
    assert checks and setups
    for name, cells in checks.items():
        text = (html / page_of(name)).read_text(encoding="utf-8")
        assert not [cell for cell in cells if cell.splitlines()[0] in text]
    name = min(setups)
    open_page(page, site, name)
    cell = page.locator(".tag_setup").first
    comment = setups[name][0].splitlines()[0].removeprefix("# ").replace("`", "")
    assert comment in cell.locator("summary").first.text_content()
    assert not cell.locator(".cell_input").is_visible()


def test_a_whole_listing_is_folded_on_screen_and_on_paper(site, page):
    open_page(page, site, "03_tiled")
    listing = page.locator(".lk-source .lk-listing").first
    page.emulate_media(media="print")
    page.locator(".lk-spoiler[open]").first.wait_for(state="attached")
    assert listing.count() and not listing.is_visible()
    page.emulate_media(media="screen")
    page.locator(".lk-source > summary").first.click()
    assert listing.is_visible()


def test_the_answer_box_reads_a_number_as_people_write_it(site, page):
    open_page(page, site, "papers")
    for case in json.loads((Path(__file__).parents[1] / "data/guesses.json").read_bytes()):
        key = {"answer": str(case["answer"]), "tolerance": str(case.get("tolerance", 0))}
        right, guesses = case.get("right", []), [*case.get("right", []), *case.get("wrong", [])]
        passed = "([guesses, key]) => guesses.filter(guess => isRight(guess, key))"
        assert page.evaluate(passed, [guesses, key]) == right


def test_a_guess_is_checked_and_the_answer_waits_for_it(site, page):
    open_page(page, site, "02_naive")
    prediction = page.locator(".lk-prediction")
    section = page.locator("section:has(> .cell .lk-prediction)")
    assert "33" not in section.inner_text() and "guess = None" not in section.inner_text()
    assert not prediction.get_by_text("The answer").is_visible()
    for guess, verdict in (("32", "Not 32. Try again."), (" 33 sectors ", "Right: 33 sectors.")):
        assert not prediction.locator("img").is_visible()
        prediction.get_by_label("Your prediction").fill(guess)
        prediction.get_by_role("button", name="Check").click()
        assert prediction.get_by_role("status").inner_text() == verdict
    assert prediction.locator("img").is_visible()


def test_exercises_are_numbered_and_copied_without_numbers_or_verdicts(site, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    open_page(page, site, "02_naive")
    assert page.locator(".lk-grade").count() == 2 and not page.locator(".lk-grade:visible").count()
    starter = page.locator(".highlight-cuda").first
    assert starter.locator(".linenos").all_inner_texts()[:2] == ["1", "2"]
    listing = page.locator(".lk-listing", has_text="sgemm_naive").first
    for box, start in ((starter, "%%kernel first"), (listing, "// ")):
        box.locator(".copybtn").click(force=True)
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied.startswith(start) and not re.search(r"^ *\d", copied, re.M)
    assert copied.strip() == lk.rung("naive").source.strip()


def test_the_guide_prints_dark_on_white_with_its_answers(site, page):
    open_page(page, site, "interview-guide")
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    answer = page.get_by_text("Only until latency is hidden")
    assert not answer.is_visible()
    page.emulate_media(media="print")
    answer.wait_for()
    colour = answer.evaluate("text => getComputedStyle(text).color")
    assert max(map(int, re.findall(r"\d+", colour)[:3])) < 100
    page.emulate_media(media="screen")
    answer.wait_for(state="hidden")
    assert page.evaluate("document.documentElement.dataset.theme") == "dark"


def test_links_land_on_the_entry_and_on_the_evidence(site, page):
    open_page(page, site, "11_split")
    page.locator(".lk-reveal > summary").click()
    page.get_by_role("link", name="Ootomo and Yokota").click()
    assert "Hiroyuki Ootomo and Rio Yokota" in page.locator(":target").inner_text()
    open_page(page, site, "interview-guide")
    page.get_by_role("link", name="20 times fewer sectors").click()
    page.locator(":target img[alt^='Sectors loaded']").wait_for()


def test_with_its_address_the_book_gives_buttons_and_real_commands(site, page):
    open_page(page, site, "03_tiled")
    for host in ("mybinder.org", "colab.research.google.com"):
        link = page.locator(f"a[href^='https://{host}']").get_attribute("href")
        assert "example/course" in link and "book/academy/03_tiled.ipynb" in link
    assert f"!git clone -q {REPOSITORY} " in page.locator(".bd-article").text_content()
    open_page(page, site, "getting-started")
    text = page.locator(".bd-article").inner_text()
    assert f"git clone {REPOSITORY} " in text and f"git+{REPOSITORY}" in text
    assert "ADDRESS" not in text


def test_search_finds_a_page(site, page):
    page.goto(site + "search.html?q=Colab")
    page.locator("#search-results a", has_text="Getting Started").first.click()
    page.wait_for_url("**/getting-started.html*")


def test_the_book_holds_only_the_book(html):
    pages = {path.relative_to(html) for path in html.rglob("*.html")}
    pages = {page for page in pages if len(page.parts) > 1 and page.parts[0] != "_static"}
    assert pages == {source.with_suffix(".html") for source in SOURCES} | {Path(MOVED)}


def test_a_moved_chapters_address_leads_to_the_same_heading(page, site):
    page.goto(f"{site}{MOVED}#summary")
    page.wait_for_url(f"{site}book/academy/13_hopper.html#summary")
    page.wait_for_load_state()
    assert page.locator("#summary").count() == 1


def test_notebooks_are_small():
    sizes = {source.name: (BOOK.parent / source).stat().st_size for source in SOURCES}
    assert {name: size for name, size in sizes.items() if size > 1_000_000} == {}
