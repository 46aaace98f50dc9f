import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[3]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

USES = """
import faulty

calls = []

def counting(text, arguments):
    calls.append(text)
    return faulty.adds_booleans_as_bits(text, arguments)

def raising(text, arguments):
    assert "xi8>" not in text
    return faulty.reference(text, arguments)

def test_function(refc_case):
    refc_case.check(counting)

def test_the_cases_of_an_op_share_a_call():
    assert len(calls) == 1

def test_raising(refc_case):
    refc_case.check(raising)

def test_named(refc_case):
    refc_case.check()

def test_by_itself(refc_case):
    refc_case.compare(faulty.adds_booleans_as_bits(refc_case.text, refc_case.arguments))
"""


def pytest_on(folder, source, *flags):
    (folder / "test_it.py").write_text(source)
    paths = os.pathsep.join(map(str, (ROOT, Path(__file__).parent)))
    plugin = PROJECT["entry-points"]["pytest11"]["refc"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", plugin, *flags],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )


def test_a_test_gets_each_case(tmp_path):
    flags = "--refc-op=add --refc-dtype=i1,i8,f16,f32 --refc-corner=ordinary"
    ended = pytest_on(tmp_path, USES, *flags.split(), "--refc-engine=faulty:lacks_some_dtypes")
    assert sorted(re.findall(r"^FAILED test_it.py::(\S+)", ended.stdout, re.M)) == [
        "test_by_itself[stablehlo.add/i1/ordinary]",
        "test_function[stablehlo.add/i1/ordinary]",
        "test_named[stablehlo.add/f16/ordinary]",
        "test_raising[stablehlo.add/i8/ordinary]",
    ]
    assert "4 failed, 13 passed" in ended.stdout
    assert "for (True, True) it is False" in ended.stdout


def test_it_costs_other_projects_no_heavy_import(tmp_path):
    source = """import sys
def test_light(pytestconfig):
    assert pytestconfig.getoption("refc_engine") == "cpu"
    assert not {"numpy", "xdsl", "numba"} & set(sys.modules)
"""
    assert "1 passed" in pytest_on(tmp_path, source).stdout
