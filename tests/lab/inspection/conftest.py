import re
import shutil
from pathlib import Path

import pytest

from benchmarks.browser import chromium


@pytest.fixture(scope="module")
def driver():
    pytest.importorskip("selenium")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on PATH")
    with chromium(1200, 1400) as driver:
        source = Path(__file__).with_name("layout.js").read_text(encoding="utf-8")
        driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": source})
        yield driver


@pytest.fixture
def page(driver, tmp_path):
    """Afterwards, the console must be empty, and nothing but the page have been asked for."""
    from tests.lab.inspection.page import Page

    driver.get("about:blank")  # the same address again would be a reload, which keeps the choices
    driver.get_log("performance")
    yield (page := Page(driver, tmp_path))
    page.emulate("Emulation.clearDeviceMetricsOverride")
    page.emulate("Emulation.setEmulatedMedia", features=[])
    page.emulate("Emulation.setTouchEmulationEnabled", enabled=False)
    # That one warning comes from `pixel`, here.
    assert [e for e in driver.get_log("browser") if "willReadFrequently" not in e["message"]] == []
    events = [entry["message"] for entry in driver.get_log("performance")]
    requests = [event for event in events if '"Network.requestWillBeSent"' in event]
    asked = {url for event in requests for url in re.findall(r'"url":"([^"]+)"', event)}
    assert asked - {"data:,"} == {(tmp_path / "report.html").as_uri()}
