"""The examples in the pages are real. `pytest tests/test_pages.py --update-docs` refreshes them.

An `mlir` block whose first line is `// NAME` is saved as that file. In a `console` block, each
line after `$ ` is run by the shell, and what follows is its output. `pycon` blocks are
doctests, which `--update-docs` leaves alone.
"""

import doctest
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from refc.lowering.pipeline import PIPELINE
from tests.gpus import missing

ROOT = Path(__file__).parent.parent
PAGES = [
    "spec/tutorial.md",
    "spec/pipeline.md",
    "spec/flow.md",
    "spec/stream.md",
    "spec/kernel.md",
    "docs/command-line.md",
    "docs/state.md",
    "docs/parameters.md",
    "docs/devices.md",
    "docs/from-iree.md",
]


def assert_is_current(config, path, text):
    if config.getoption("--update-docs"):
        path.write_text(text)
    assert path.read_text() == text


@pytest.mark.parametrize("page", PAGES)
def test_examples_print_what_the_page_shows(page, tmp_path, pytestconfig):
    text = (ROOT / page).read_text()
    if "$ objdump" in text and not (shutil.which("objdump") and platform.machine() == "x86_64"):
        missing("objdump for x86-64")
    for program, name in re.findall(r"^```mlir\n(// (\S+)\n.*?)^```", text, re.M | re.S):
        (tmp_path / name).write_text(program)

    def transcript(block):
        lines = []
        for command in re.findall(r"^\$ (.*)", block[0], re.M):
            script = f'refc() {{ {shlex.quote(sys.executable)} -m refc "$@"; }}; {command}'
            finished = subprocess.run(
                ["sh", "-c", script],
                cwd=tmp_path,
                env=os.environ | {"PYTHONPATH": str(ROOT), "REFC_THREADS": "2"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            lines.append(f"$ {command}\n{finished.stdout}")
        return f"```console\n{''.join(lines)}```"

    current, count = re.subn(r"^```console\n.*?^```", transcript, text, flags=re.M | re.S)
    assert count > 0
    assert_is_current(pytestconfig, ROOT / page, current)


def test_the_examples_of_expressions_hold():
    page = (ROOT / "spec/expressions.md").read_text()
    session = "\n".join(re.findall(r"^```pycon\n(.*?)^```", page, re.M | re.S))
    examples = doctest.DocTestParser().get_doctest(session, {}, "expressions.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


def test_the_table_of_passes_is_the_pipeline(pytestconfig):
    path = ROOT / "spec/pipeline.md"
    rows = "".join(
        f"| {step.phase} | `{step.name}` | {step.role.value} | {step.summary} |\n"
        for step in PIPELINE
    )
    table = r"(\| Phase \| Pass .*\n.*\n)(\|.*\n)*"
    current, count = re.subn(table, lambda old: old[1] + rows, path.read_text())
    assert count == 1
    assert_is_current(pytestconfig, path, current)


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("spec/**/*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
