import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

GOOD = """func.func @sum() {
  %x = stablehlo.constant dense<3.0> : tensor<2xf32>
  %y = stablehlo.constant dense<2.0> : tensor<2xf32>
  %sum = stablehlo.add %x, %y : tensor<2xf32>
  check.expect_eq_const %sum, dense<5.0> : tensor<2xf32>
  return
}
"""
WRONG = GOOD.replace("5.0", "6.0")

WRONG_KERNEL = """
from refc.codegen.cpu import target
write = target.kernel_source
target.kernel_source = lambda *arguments: write(*arguments).replace(" + ", " - ")
"""
MISBEHAVING_TARGETS = """
import os, time, refc
refc.register_custom_call("crash", lambda: os._exit(3))
refc.register_custom_call("hang", lambda: time.sleep(600))
"""
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="workers must inherit the prelude")


@pytest.fixture
def check(tmp_path):
    def run(*chunks, flags="--target reference", prelude=""):
        """The exit status, and the lines printed."""
        (tmp_path / "cases.mlir").write_text("// -----\n".join(chunks))
        script = f"{prelude}\nimport sys, refc.cli\nsys.exit(refc.cli.main())"
        command = [sys.executable, "-c", script, "check", tmp_path, *flags.format(tmp_path).split()]
        done = subprocess.run(command, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.returncode, done.stdout.replace(f"{tmp_path}/", "").splitlines()

    return run


@needs_fork
def test_a_planted_wrong_kernel_fails(check):
    assert check(GOOD, flags="--target cpu")[0] == 0
    status, lines = check(GOOD, flags="--target cpu", prelude=WRONG_KERNEL)
    assert (status, lines[-1]) == (1, "0 passed, 1 failed, 0 skipped")
    assert "it is 1.0, not 5.0" in lines[0]


@needs_fork
def test_the_run_goes_on_after_a_crash_and_a_hang(check):
    crash, hang = (
        f"func.func @f() {{\nstablehlo.custom_call @{target}() : () -> ()\nreturn\n}}\n"
        for target in ("crash", "hang")
    )
    flags = "--target reference --jobs 2 --timeout 4"
    status, lines = check(crash, hang, GOOD, GOOD, flags=flags, prelude=MISBEHAVING_TARGETS)
    assert status == 1
    assert lines == [
        "FAILED cases.mlir:1: crashed: exit status 3",
        "FAILED cases.mlir:6: timed out after 4 s",
        "2 passed strictly, 0 by the tolerance rule",
        "2 passed, 2 failed, 0 skipped",
    ]


def test_reports_and_contradictions(check, tmp_path):
    (tmp_path / "known").write_text("# a comment\ncases.mlir:17 add, Semantics <&\x01>\n")
    flags = "--target reference --junit {0}/a.xml --json {0}/a.json --contradictions {0}/known"
    status, lines = check(GOOD, WRONG, WRONG, "// only a comment", flags=flags)
    assert (status, lines[-1]) == (1, "1 passed, 1 failed, 1 skipped")
    cases = json.loads((tmp_path / "a.json").read_text())["cases"]
    assert [case["status"] for case in cases] == ["passed", "failed", "skipped"]
    assert "cases.mlir:13:3: check.expect_eq fails" in cases[1]["message"]
    suite = ElementTree.parse(tmp_path / "a.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert "add, Semantics <&" in suite.find("testcase/skipped").get("message")


def test_a_sample(check):
    status, lines = check(*[GOOD] * 9, flags="--target reference --sample 4 --jobs 1")
    assert (status, lines[-1]) == (0, "4 passed, 0 failed, 0 skipped")


def test_finding_no_case_is_a_failure(check):
    status, lines = check("// nothing")
    assert (status, lines[-1]) == (1, "0 passed, 0 failed, 0 skipped")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_cases_and_comments_are_found_after_a_byte_order_mark(command, encoding):
    chunks = ["// A title", "// expected-error@+1 {{none comes}}\nfunc.func @f() { return }"]
    Path("marked.mlir").write_text("\n// -----\n".join(chunks), encoding)
    outcome = command("check", "marked.mlir", "--target=reference", "-j1")
    assert "FAILED marked.mlir:4" in outcome.out
    assert "0 passed, 1 failed" in outcome.out
