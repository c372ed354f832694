"""The phone, paper and the Back button, in Chromium and in Firefox."""

import base64
import re
import shutil
import subprocess

import pytest

IN_VIEW = """(() => {
    const box = %s.getBoundingClientRect();
    return box.width > 0 && box.top > -1 && box.left >= 0 && box.right <= innerWidth &&
        box.%s <= innerHeight + 1;
})()"""


class Chromium:
    def __init__(self, show):
        self.show = show

    def open(self, path, address="", width=1280):
        self.page = page = self.show(path, address, width)
        self.js, self.click, self.back, self.pdf = page.evaluate, page.click, page.go_back, page.pdf
        self.press = page.keyboard.press


class Firefox:
    """Playwright drives only its own build of Firefox, so this is Selenium."""

    def __init__(self, driver):
        self.driver, self.back = driver, driver.back

    def open(self, path, address="", width=1280):
        self.driver.get("about:blank")
        self.driver.browsing_context.set_viewport(
            context=self.driver.current_window_handle, viewport={"width": width, "height": 800}
        )
        self.driver.get(path.as_uri() + address)

    def js(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()

    def press(self, key):
        self.driver.switch_to.active_element.send_keys({"ArrowDown": "\ue015"}[key])

    def pdf(self):
        return base64.b64decode(self.driver.print_page())


@pytest.fixture(scope="module")
def firefox():
    webdriver = pytest.importorskip("selenium.webdriver", reason="needs Selenium")
    program, driver = (
        shutil.which("firefox-esr") or shutil.which("firefox"),
        shutil.which("geckodriver"),
    )
    if not (program and driver):
        pytest.skip("needs firefox and geckodriver on PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program, True
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as started:
        yield Firefox(started)


@pytest.fixture(params=["chromium", "firefox"])
def browser(request):
    if request.param == "firefox":
        return request.getfixturevalue("firefox")
    return Chromium(request.getfixturevalue("show"))


def element(selector):
    return f"document.querySelector('{selector}')"


def in_view(browser, selector, edge="bottom"):
    return browser.js(IN_VIEW % (element(selector), edge))


def test_a_phone_shows_accuracy_and_keeps_the_selection_in_view(browser, odd_page):
    browser.open(odd_page, width=390)
    assert browser.js("[innerWidth, document.documentElement.scrollWidth <= 390]") == [390, True]
    for table in ("llm-table", "pair-table", "benchmark-table", "item-table"):
        frame = element(f"#{table} .scroll")
        assert browser.js(f"{frame}.scrollWidth <= {frame}.clientWidth")
    assert re.search(r"\d to .\d", browser.js(element("#pair-table tbody") + ".innerText"))
    for table, detail in (("llm-table", "#profile"), ("item-table", "#item")):
        rows = f"#{table} > .scroll > table > tbody > .pick"
        for act in (
            lambda: browser.click(f"{rows}:nth-child(2) button"),  # noqa: B023
            lambda: browser.click(f"{rows}:nth-child(10) button"),  # noqa: B023
            lambda: browser.press("ArrowDown"),
        ):
            act()
            name = browser.js("document.activeElement.textContent")
            assert name == browser.js(element(f"{detail} h3") + ".textContent")
            assert in_view(browser, ":focus") and in_view(browser, f"#{table} .chosen")
            assert in_view(browser, f"{detail} h3")
        if table == "llm-table":
            assert in_view(browser, "#llm-table .chosen > :last-child")
            assert browser.js(element("#llm-table .chosen") + ".innerText").strip().endswith("%")
    assert browser.js("document.documentElement.scrollWidth <= 390")


def test_a_link_opens_at_its_llm_on_a_phone(browser, large_page, large_fit):
    name = large_fit.leaderboard()["model"][47]
    browser.open(large_page, f"#leaderboard?llm={name}", 390)
    assert browser.js(element(".chosen button") + ".textContent") == name
    assert in_view(browser, ".chosen") and in_view(browser, "#profile h3")
    browser.click(".chosen button")
    assert in_view(browser, ".chosen :focus") and not browser.js(element(".opened"))


def test_back_restores_a_menu_with_its_filter(browser, large_page):
    browser.open(large_page, "#items?benchmark=topic03x")
    shown = (
        f"[{element('#item-benchmark')}.value, {element('#item-table [role=status]')}.innerText]"
    )
    browser.click("#benchmark-table a")
    assert browser.js(shown)[0] != "topic03x"
    browser.back()
    assert browser.js(shown) == ["topic03x", "1–12 of 25"]
    assert browser.js(element("#item-table .from") + ".textContent") == "topic03x"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext (poppler-utils)")
def test_paper_drops_nothing_without_saying_so(browser, large_page, large_fit):
    browser.open(large_page)
    read = subprocess.run(
        ["pdftotext", "-layout", "-", "-"], input=browser.pdf(), capture_output=True
    )
    text, data = read.stdout.decode(), large_fit.responses
    board, grid = text[: text.index("Compare two")], text[text.index("Results by benchmark") :]
    right = data.correct.reshape(60, 25, 34).sum(1)
    for name, accuracy, counts in zip(data.models, data.accuracy, right, strict=True):
        assert re.search(rf"{name}.*{accuracy:.1%}", board)
        cells = re.findall(r"\((\d+)", " ".join(re.findall(rf"{name}(.*)", grid)))
        assert [int(cell) for cell in cells] == (4 * counts).tolist()
    assert all(re.search(rf"{name} +25 ", grid) for name in set(data.benchmark))
    assert "Not printed: 800 rows" in text and text.count("Not printed") == 1
    assert browser.js("document.querySelectorAll('#llm-table .pick').length") == 25
