"""The example's target `c`, as if it were installed, and plug-ins that are broken."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib

import jax.numpy as jnp
import numpy as np
import pytest

import refc
from refc.cli import main
from refc.dialects.core.op import walk
from refc.dialects.kernel import workgroup
from refc.dialects.upstream import arith
from refc.lowering.text import parse
from refc.options import plugins
from tests import programs, test_pages
from tests.gpus import missing
from tests.support import assert_close, lowered, run

ROOT = test_pages.ROOT
EXAMPLE = ROOT / "examples/c_target"
GUIDE = ROOT / "docs/adding-a-target.md"
NEGATE = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.negate %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, groups):
        folder = tmp_path / f"{package}-1.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        with (folder / "entry_points.txt").open("w") as file:
            for group, points in groups.items():
                print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
        monkeypatch.syspath_prepend(tmp_path)
        plugins._entry_points.cache_clear()

    yield install
    plugins._entry_points.cache_clear()


@pytest.fixture
def example(install, monkeypatch):
    if not shutil.which("cc"):
        missing("it needs a C compiler")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    monkeypatch.syspath_prepend(EXAMPLE)
    install("refc_c", project["entry-points"])


def long_runs(x):
    """Long enough for the schedules that share work among threads."""
    places = (jnp.abs(x) * 3).astype(jnp.int32) % 5
    square = x[:4096].reshape(64, 64)
    return x.sum(), square.max(0), square @ square, jnp.sort(x), jnp.zeros(5).at[places].add(x)


@pytest.mark.parametrize("program", [programs.attention, programs.nested_control, long_runs])
def test_the_example_agrees_with_the_reference(example, program):
    if program is long_runs:
        arguments = [np.random.default_rng(0).standard_normal(9000, np.float32)]
    else:
        arguments = programs.arguments_of(program)
    text = lowered(program, *arguments)
    assert_close(run(text, *arguments, target="c"), run(text, *arguments, target="reference"), 1e-4)

    kernels = walk(parse(refc.compile_str(text, ["c"], extra_args=["--compile-to=kernel"])))
    assert not any(isinstance(op, workgroup.Barrier) for op in kernels)
    primitives = {op.primitive for op in kernels if isinstance(op, arith.Arithmetic)}
    assert primitives <= set(re.findall(r"`(\w+)`", GUIDE.read_text()))


def test_its_device_is_listed_and_holds_arrays(example, capsys):
    assert main(["devices"]) == 0
    assert re.search(r"^c +c +plain C", capsys.readouterr().out, re.M)
    x = refc.asdevicearray(np.float32([1, 2]), "c")
    y = refc.load(refc.compile_str(NEGATE, ["c"])).main(x)
    assert y.device is x.device
    assert y.to_host().tolist() == [-1, -2]


def test_the_guide_shows_what_the_example_does(example, tmp_path, pytestconfig):
    (tmp_path / "refc_c").symlink_to(EXAMPLE / "refc_c")  # where the commands run
    test_pages.test_examples_print_what_the_page_shows(GUIDE, tmp_path, pytestconfig)


def test_the_example_is_short_and_imports_only_what_is_public():
    rows = re.findall(r"^\| `(refc[\w.]+)` \| (.*) \|$", GUIDE.read_text(), re.M)
    public = {(module, name) for module, names in rows for name in re.findall(r"\w+", names)}
    for module, name in public:
        assert hasattr(__import__(module, fromlist=[name]), name)
    sources = [path.read_text() for path in EXAMPLE.glob("refc_c/*.py")]
    imported = {
        (node.module, alias.name)
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("refc.")
        for alias in node.names
    }
    assert imported and imported <= public
    assert sum(source.count("\n") for source in sources) < 400


def test_only_those_who_use_a_plugin_pay_for_it(example, tmp_path):
    (tmp_path / "both.refc").write_bytes(refc.compile_str(NEGATE, ["cpu", "c"]))
    script = """
import contextlib, sys, numpy as np, refc, refc.cli
from refc.options import plugins
x = np.float32([1, 2])
for words in (["--help"], ["compile", "--help"], ["run", "--help"]):
    with contextlib.suppress(SystemExit):
        refc.cli.main(words)
assert refc.load("both.refc").main(x).tolist() == [-1, -2]
assert plugins._entry_points.cache_info().misses == 0
assert refc.load("both.refc", "c").main(x).tolist() == [-1, -2]
assert not {"xdsl", "numba", "refc_c.emitter"} & set(sys.modules)
"""
    paths = os.pathsep.join(map(str, (ROOT, tmp_path, EXAMPLE)))
    environment = os.environ | {"PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


def test_an_artifact_says_that_it_needs_its_driver(install, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    install("half", {"refc.emitters": {"half": "refc_c.emitter"}})
    with pytest.raises(refc.ArtifactError, match=r"unknown device 'half'.*install the plug-in"):
        refc.load(refc.compile_str(NEGATE, ["half"]))
    with pytest.raises(refc.CompileError, match=r"unknown target 'whole'; choose .*cuda, .*half"):
        refc.compile_str(NEGATE, ["whole"])


def test_a_broken_plugin_is_named_and_harms_no_other(install, capsys):
    points = {"absent": "no_such_module", "empty": "string", "twice": "json", "cpu": "json"}
    install("one", {"refc.emitters": points, "refc.drivers": points})
    install("other", {"refc.emitters": {"twice": "re"}})
    for target, message in {
        "absent": "cannot import the plug-in 'absent' .*No module named 'no_such_module'",
        "empty": "lacks GPU and SUFFIX and emit",
        "twice": "has the same name as",
    }.items():
        with pytest.raises(refc.CompileError, match=message):
            refc.compile_str(NEGATE, [target])
    assert main(["devices"]) == 0
    listed = capsys.readouterr().out
    assert re.search(r"^empty +- +unavailable: .* lacks devices", listed, re.M)
    assert len(re.findall(r"^cpu ", listed, re.M)) == 1
