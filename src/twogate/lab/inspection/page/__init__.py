"""The report as one HTML file. The script draws users' text as text, and may fetch nothing."""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from twogate.lab.inspection.findings import Finding
from twogate.lab.inspection.stacks import GATES

_SCRIPTS = ("basics", "theme", "tips", "timeline", "tracks", "gestures", "text", "charts", "main")


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def render(
    statistics: dict[str, Any], findings: Sequence[Finding], stacks: list[dict[str, Any]]
) -> str:
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string(_asset("report.html.j2")).render(
        statistics=statistics,
        findings=findings,
        data={"layers": statistics["layers"], "stacks": stacks, "gates": sorted(GATES)},
        style=_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace").decode()  # a file's name may hold lone surrogates


def framed(page: str) -> str:
    """For a notebook, whose own styles and scripts the page must neither see nor touch."""
    return (
        f'<iframe sandbox="allow-scripts" title="twogate report" srcdoc="{html.escape(page)}" '
        'style="width: 100%; height: 900px; border: 0"></iframe>'
    )
