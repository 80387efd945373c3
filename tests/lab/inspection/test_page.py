"""The report in headless Chromium, used as a reader uses it."""

import re

import numpy as np
import pytest

import twogate as tg
from tests.lab.inspection.built import latch, normal
from twogate.lab.inspection import views
from twogate.lab.problems import adding

pytest.importorskip("selenium")
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys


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


@pytest.fixture(scope="module")
def plain():
    """A page, and its trace. Unit 3 leads the contrast, and another has the longest memory."""
    weights = latch().layers[0].state_dict()
    weights["bias_ih_l0"][24 + 17] = 5
    gru, (x, _) = tg.GRU.from_state_dict(weights), adding(8, 20, np.random.default_rng(0))
    found = tg.inspect(gru, x, marks=x[..., 1], lengths=[20, 9, 9, 9, 9, 9, 9, 9])
    return found, gru.trace(x)


def test_back_returns_to_the_same_choices_and_pictures(page, plain):
    page.open(plain[0].to_html())
    page.choose("example", 2)
    page.find("#unit").send_keys(Keys.CONTROL, "a", Keys.NULL, "11", Keys.TAB)
    page.find("#zoom-in").click()
    before = page.hover("unit", 0.01)
    page.run("addEventListener('unload', () => {})")  # so that the page is not kept alive
    page.driver.get("about:blank")
    page.driver.back()
    assert (page.value("example"), page.value("unit")) == ("2", "11")
    assert page.hover("unit", 0.01) == before
    assert_reads(before, plain[1], 0, 2, 2, 11)


def test_a_finding_picks_the_unit_that_it_names(page, plain):
    page.open(plain[0].to_html())
    named = [re.search(r"[Uu]nit (\d+)", finding) for finding in plain[0].findings]
    picked = []
    for number in [n for n, unit in enumerate(named, 1) if unit][::-1]:
        page.run("arguments[0].click()", page.find(f"#findings li:nth-child({number}) button"))
        picked.append((page.value("unit"), *page.texts("#unit-table .picked td:first-child")))
    assert picked == [("17", "17"), ("3", "3")]
    assert [unit[1] for unit in named if unit] == ["3", "17"]


def test_zooming_out_undoes_the_zoom_on_units_too(page, plain):
    page.open(plain[0].to_html())
    for steps in [(8.5, 11.5), (8.5, 8.5)]:
        dragging = page.to("reset", steps[0] / 20, 5.5 / 24).click_and_hold()
        page.to("reset", steps[1] / 20, 14.5 / 24, dragging).release().perform()
        assert page.hover("update", 0.5, 0.03)[1] == "Unit 5"
        while page.find("#zoom-out").get_attribute("aria-disabled") == "false":
            page.find("#zoom-out").click()
        assert page.hover("update", 0.01, 0.02)[:2] == ["Step 0", "Unit 0"]
        assert page.hover("update", 0.99, 0.98)[:2] == ["Step 19", "Unit 23"]


@pytest.mark.parametrize("width", [360, 1100])
def test_the_step_axis_and_the_zoom_are_in_sight_of_every_track(page, plain, width):
    page.resize(width, 500)
    page.open(plain[0].to_html())
    for track in ("signal", "update", "gradient"):
        page.run(
            "arguments[0].scrollIntoView({block: 'center'})", page.find(f"[data-track={track}]")
        )
        for part in ("[data-track=axis] canvas", "#zoom-in"):
            in_sight = "return document.elementFromPoint(...centreOf(arguments[0])) == arguments[0]"
            assert page.run(in_sight, page.find(part))


def test_rows_by_contrast_follow_the_ranking(page, plain):
    page.open(plain[0].to_html())
    page.choose("order", "contrast")
    page.choose("contrast-plane", "reset")
    means = plain[0].to_json()["layers"][0]["contrasts"][0]["gates"]["reset"]["by_unit"]
    ranked = np.argsort(-np.abs(np.subtract(means["inside"], means["outside"])))
    assert ranked[0] != 3
    assert page.texts("#contrast .pick text")[0] == f"unit {ranked[0]}"
    for row in (0, 1, 23):
        assert page.hover("state", 0.5, (row + 0.5) / 24)[1] == f"Unit {ranked[row]}"


def test_the_gradient_chart_says_how_many_sequences_are_left(page, plain):
    page.open(plain[0].to_html())
    assert page.texts("#gradient h3") == ["The median of up to 8 sequences"]
    assert page.texts("#gradient .panel p")[0].startswith("Only 1 reaches 19 steps back.")
    solid, dashed = page.driver.find_elements("css selector", "#gradient polyline")[:2]
    assert [len(line.get_dom_attribute("points").split()) for line in (solid, dashed)] == [9, 12]


def test_the_keyboard_alone_reads_zooms_picks_and_sorts(page, plain):
    def tab_to(key):
        for _ in range(40):
            page.press(Keys.TAB)
            if page.run("return document.activeElement.dataset.key") == key:
                return page.tip
        pytest.fail(f"Tab does not reach {key}")

    page.open(plain[0].to_html())
    assert_reads(tab_to("update"), plain[1], 0, 0, 0, 0)
    assert_reads(page.press(*Keys.RIGHT * 5, *Keys.DOWN * 7, Keys.ENTER), plain[1], 0, 0, 5, 7)
    assert_reads(page.press("++", Keys.END, Keys.LEFT), plain[1], 0, 0, 18, 7)
    assert (page.value("unit"), page.run("return chosen.steps")) == ("7", [15, 20])
    assert page.press(Keys.ESCAPE) == []
    assert tab_to("contrast-panels-1")[0] == "Unit 3"
    second = page.press(Keys.DOWN, Keys.ENTER)[0]
    assert second == f"Unit {page.value('unit')}" == page.texts("#contrast .pick text")[1].title()
    tab_to("unit-panels-0")
    assert page.press(Keys.END)[0] == "Unit 17"
    tab_to("unit-table")
    page.press(Keys.HOME, Keys.DOWN, Keys.ENTER)
    assert page.value("unit") == "1"
    tab_to("sort-2")
    page.press(Keys.ENTER, Keys.ENTER)  # the second needs the focus to have stayed
    assert page.texts("#unit-table td:first-child")[-1] == "17"
    tab_to("gradient-chart")
    assert page.press(Keys.END)[::3] == ["19 steps back", "1 sequence"]


def test_a_finger_alone_reads_zooms_and_picks(page, plain):
    page.resize(360)
    page.emulate("Emulation.setTouchEmulationEnabled", enabled=True)
    page.open(plain[0].to_html())
    lines = page.touch("[data-track=update] canvas", 0.99, 7.5 / 24)
    assert_reads(lines, plain[1], 0, 0, 19, 7)
    assert page.value("unit") == "7"
    assert page.touch("h1") == []
    page.touch("[data-track=update] canvas", 0.5, slide=100)
    assert np.diff(page.run("return chosen.steps")) in (7, 8, 9)
    assert page.touch("#unit-panels .pick:nth-last-child(2)", down=2)[0] == "Unit 17"  # a near miss
    assert page.value("unit") == "17"
    assert page.touch("#gradient rect", 0.99)[0] == "19 steps back"
    assert page.run("return layoutFaults()") == []


def test_the_theme_follows_the_system_and_the_button(page, plain):
    def lightness():
        colours = page.run(
            "return ['backgroundColor', 'color'].map(key => getComputedStyle(document.body)[key])"
        )
        parts = [list(map(int, re.findall(r"\d+", colour))) for colour in colours]
        return [np.mean(own[:3]) > 128 for own in [*parts, page.pixel("gradient", 0.999, 0.5)]]

    page.open(plain[0].to_html())
    assert lightness() == [True, False, True]
    dark = [{"name": "prefers-color-scheme", "value": "dark"}]
    page.emulate("Emulation.setEmulatedMedia", features=dark)
    page.settle()
    assert lightness() == [False, True, False]
    page.find("#theme").click()
    assert lightness() == [True, False, True]
