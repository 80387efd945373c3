"""A report in headless Chromium, and what a reader can do to it."""

import time

from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select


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
        self.run("arguments[0].scrollIntoView({block: 'nearest'})", canvas)
        gutter = self.run("return gutter")
        x, y = gutter + across * (width - gutter) - width / 2, (down - 0.5) * height
        actions = actions or ActionChains(self.driver, duration=0)
        return actions.move_to_element_with_offset(canvas, round(x), round(y))

    def hover(self, track, across, down=0.5):
        self.to(track, across, down).perform()
        return self.tip

    @property
    def tip(self):
        return self.find("#tip").text.splitlines()

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def value(self, name):
        return self.find(f"#{name}").get_property("value")

    def drawn(self, track):
        """The texts on a track's canvas."""
        canvas = self.find(f"[data-track={track}] canvas")
        return self.run("return arguments[0].texts.map(own => own.text)", canvas)

    def press(self, *keys):
        ActionChains(self.driver, duration=0).send_keys(*keys).perform()
        return self.tip

    def touch(self, selector, across=0.5, down=0.5, slide=0):
        """Tap at these shares of an element, or slide a finger from there by some pixels."""
        left, top, width, height = self.run(
            "arguments[0].scrollIntoView({block: 'center'});"
            "const box = arguments[0].getBoundingClientRect();"
            "return [box.left, box.top, box.width, box.height];",
            self.find(selector),
        )
        x, y = left + across * width, top + down * height
        moves = [("touchMove", [{"x": x + slide * n / 2, "y": y}]) for n in (1, 2) if slide]
        for kind, points in [("touchStart", [{"x": x, "y": y}]), *moves, ("touchEnd", [])]:
            if slide and not points:
                time.sleep(0.2)  # lifted on the move, it flings, and the next tap only stops that
            self.emulate("Input.dispatchTouchEvent", type=kind, touchPoints=points)
        self.settle()
        return self.tip

    def emulate(self, command, **settings):
        self.driver.execute_cdp_cmd(command, settings)

    def resize(self, width, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.emulate("Emulation.setDeviceMetricsOverride", **size)
        self.settle()

    def settle(self):
        self.driver.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(arguments[0])))"
        )

    def pixel(self, track, across, down):
        return self.driver.execute_script(
            "const [canvas, x, y] = arguments, left = gutter + x * (canvas.width - gutter);"
            "return [...canvas.getContext('2d').getImageData(left, y * canvas.height, 1, 1).data];",
            self.find(f"[data-track={track}] canvas"),
            across,
            down,
        )
