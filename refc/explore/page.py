"""Assembles the page. The program enters it only as JSON, which the scripts show as text."""

import base64
import hashlib
import json
from importlib import resources
from string import Template
from typing import Any

_SCRIPTS = ("common", "selection", "listing", "graph", "arena", "profile", "main")


def page_of(data: Any) -> str:
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    text = json.dumps(data, default=vars, separators=(",", ":"))
    return Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # An unescaped "<" in a string could end the script element.
        data=text.replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text("utf-8")
