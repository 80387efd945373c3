"""The report in headless Chromium, used as a reader uses it."""

import re
import shutil

import numpy as np
import pytest

import twogate as tg
from benchmarks.browser import chromium
from tests.lab.inspection.built import latch, normal
from twogate.lab.inspection import views
from twogate.lab.problems import adding

pytest.importorskip("selenium")
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

GUTTER = 44


class Page:
    def __init__(self, driver, folder):
        self.driver, self._folder = driver, folder

    def open(self, html):
        path = self._folder / "report.html"
        path.write_text(html, encoding="utf-8")
        self.driver.get(path.as_uri())

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(n => n.textContent)"
        return self.driver.execute_script(script, selector)

    def choose(self, name, value):
        Select(self.find(f"#{name}")).select_by_value(str(value))

    def to(self, track, across, down, actions=None):
        """Queue a move of the mouse to these shares of a track's plot."""
        canvas = self.find(f"[data-track={track}] canvas")
        width, height = canvas.size["width"], canvas.size["height"]
        x, y = GUTTER + across * (width - GUTTER) - width / 2, (down - 0.5) * height
        actions = actions or ActionChains(self.driver, duration=0)
        return actions.move_to_element_with_offset(canvas, round(x), round(y))

    def hover(self, track, across, down=0.5):
        self.to(track, across, down).perform()
        return self.find("#tip").text.splitlines()

    def pixel(self, track, across, down):
        return self.driver.execute_script(
            "const [canvas, x, y] = arguments, left = 44 + x * (canvas.width - 44);"
            "return [...canvas.getContext('2d').getImageData(left, y * canvas.height, 1, 1).data];",
            self.find(f"[data-track={track}] canvas"),
            across,
            down,
        )


@pytest.fixture(scope="module")
def driver():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on PATH")
    with chromium(1200, 1400) as driver:
        yield driver


@pytest.fixture
def page(driver, tmp_path):
    """Afterwards, the console must be empty, and nothing but the page have been asked for."""
    driver.get_log("performance")
    yield Page(driver, tmp_path)
    # That one warning comes from `pixel`, here.
    assert [e for e in driver.get_log("browser") if "willReadFrequently" not in e["message"]] == []
    events = [entry["message"] for entry in driver.get_log("performance")]
    requests = [event for event in events if '"Network.requestWillBeSent"' in event]
    asked = {url for event in requests for url in re.findall(r'"url":"([^"]+)"', event)}
    assert asked - {"data:,"} == {(tmp_path / "report.html").as_uri()}


def assert_reads(lines, trace, sublayer, row, step, unit, error=0.01):
    assert lines[:2] == [f"Step {step}", f"Unit {unit}"]
    values = {line.split()[0].rstrip(":"): float(line.split()[-1]) for line in lines[2:]}
    assert values == pytest.approx(
        {n: trace[n][sublayer, row, step, unit] for n in values}, abs=error
    )
    assert "state" in values


def test_hovering_zooming_and_switching_show_the_traced_values(page):
    gru, x = tg.GRU(3, 8, num_layers=2, bidirectional=True), 3 * normal(3, 20, 3)
    trace = gru.trace(x, lengths=[20, 10, 20])
    page.open(tg.inspect(gru, x, lengths=[20, 10, 20]).to_html())
    assert_reads(page.hover("update", 4.5 / 20, 2.5 / 8), trace, 0, 0, 4, 2)
    assert page.hover("signal", 4.5 / 20) == ["Step 4", f"input 0: {x[0, 4, 0]:.5g}"]
    page.choose("layer", "gru, layer 1")
    page.choose("direction", "backward")
    page.choose("example", 1)
    assert_reads(page.hover("state", 0.99, 6.5 / 8), trace, 3, 1, 9, 6)  # no padding is drawn

    page.choose("example", 2)
    dragging = page.to("reset", 5.5 / 20, 2.5 / 8).click_and_hold()
    page.to("reset", 12.5 / 20, 5.5 / 8, dragging).release().perform()
    assert_reads(page.hover("update", 0.01, 0.05), trace, 3, 2, 5, 2)
    assert_reads(page.hover("update", 0.99, 0.95), trace, 3, 2, 12, 5)
    page.find("#later").click()
    page.find("#zoom-in").click()
    assert page.hover("update", 0.01)[0] == "Step 11"
    page.find("#zoom-all").click()
    page.to("candidate", 0.99, 7.5 / 8).click().perform()
    assert_reads(page.hover("unit", 0.99), trace, 3, 2, 19, 7)
    assert page.texts("#unit-table .picked td")[0] == "7"


def test_the_colours_the_contrast_and_the_table(page):
    x, _ = adding(30, 10, np.random.default_rng(0))
    found = tg.inspect(latch(), x, marks=x[..., 1])
    page.open(found.to_html())
    for step, marked in enumerate(x[0, :, 1]):
        red = page.pixel("update", (step + 0.5) / 10, 3.5 / 24)[0]
        assert red > 240 if marked else red < 40
    assert page.texts("#contrast .pick text")[0] == "unit 3"
    assert page.texts("#contrast .panel p")[2].startswith("Yes.")
    page.choose("order", "contrast")
    assert page.hover("state", 0.5, 0.02)[1] == "Unit 3"
    page.find("#unit-table th:nth-child(3) button").click()
    lives = found.to_json()["layers"][0]["half_life"]
    assert page.texts("#unit-table td:first-child") == list(map(str, np.argsort(lives)[::-1]))
    ActionChains(page.driver, duration=0).move_to_element(page.find("#gradient rect")).perform()
    assert re.match(r"[45] steps back\nall paths: 0\.\d+\ndirect path: 0\.", page.find("#tip").text)
    page.find("#findings li:last-child button").click()


def test_users_text_stays_text_and_is_coloured_by_a_unit(page):
    words = [
        "</script>",
        "<b>bold</b>",
        "<!--",
        "&amp;",
        '"{{ 7 * 7 }}',
        "<img src=x.png>",
        "日本語",
    ]
    name, label = "<i>layer</i>", "<u>label</u>"
    trace = tg.GRU(2, 8).trace(3 * normal(2, 7, 2))
    options = {
        "tokens": [words, words[::-1]],
        "labels": [label, "b"],
        "label": label,
        "token": words[1],
    }
    page.open(tg.inspect({name: trace}, **options).to_html())
    assert page.texts(".token") == words + words[::-1]
    assert page.texts("#layer option") == [name]
    assert f"“{label}”" in page.find("#findings").text
    assert page.hover("tokens", 0.01) == ["Step 0 “</script>”"]
    assert page.texts("img, u, b b, #layer i, .token *") == []
    for unit in (1, 6):
        page.to("state", 0.5, (unit + 0.5) / 8).click().perform()
        tokens = page.driver.find_elements("css selector", ".token")[:7]
        colours = [re.findall(r"\d+", t.value_of_css_property("background-color")) for t in tokens]
        warmth = [int(red) - int(blue) for red, _, blue, _ in colours]
        assert np.corrcoef(warmth, trace["state"][0, 0, :, unit])[0, 1] > 0.95


def test_a_thinned_page_has_means_and_an_excerpt(page, monkeypatch):
    monkeypatch.setattr(views, "MOST_BYTES", 20_000)
    gru, x = tg.GRU(6, 4), np.repeat(3 * normal(1, 50, 6), 60, axis=1)
    trace = gru.trace(x)
    page.open(tg.inspect(gru, x, detail=1500).to_html())
    assert "a column is the mean of" in page.find("#notes").text
    lines = page.hover("state", 0.4, 0.1)
    first, last = (int(step.replace(",", "")) for step in lines[0].split()[1::2])
    expected = trace["state"][0, 0, first : last + 1, 0].mean()
    assert last > first
    assert float(lines[-1].split()[-1]) == pytest.approx(expected, abs=0.01)
    page.choose("example", 1)
    assert page.hover("signals", 0.005, 0.01) == ["Step 1,500", f"input 0: {x[0, 1500, 0]:.5g}"]


@pytest.mark.parametrize(
    ("layer", "steps"),
    [(tg.LSTM(2, 6, proj_size=3), 9), (tg.RNN(2, 3, activation="relu"), 9), (tg.GRU(2, 1), 1)],
    ids=["lstm", "rnn", "one step"],
)
def test_other_cells(page, layer, steps):
    x = 5 * normal(2, steps, 2)
    trace = layer.trace(x)
    page.open(tg.inspect(trace, labels=["a", "b"], label="a").to_html())
    track = "cell" if "cell" in trace else "state"
    lines = page.hover(track, 0.99, 0.03)
    assert lines[:2] == [f"Step {steps - 1}", "Unit 0"]
    assert float(lines[-1].split()[-1]) == pytest.approx(trace[track][0, 0, -1, 0], abs=0.05)


def test_a_notebook_shows_the_page_in_a_frame(page):
    trace = tg.GRU(2, 4).trace(normal(1, 5, 2))
    page.open(f'<!DOCTYPE html><link rel="icon" href="data:,">{tg.inspect(trace)._repr_html_()}')
    page.driver.switch_to.frame(0)
    assert_reads(page.hover("reset", 0.5, 0.1), trace, 0, 0, 2, 0)
    page.driver.switch_to.default_content()
