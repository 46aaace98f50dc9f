"""The data that a page holds, and the page itself in Chromium."""

import json
import re
from itertools import combinations

import numpy as np
import pytest

import refc
from refc.cli import main
from refc.profiling.limits import Limits
from tests import programs
from tests.browser import opened
from tests.support import lowered

ODD = "</script><img src=x onerror=alert(1)><!-- $data &amp;"
MODEL = f"""\
func.func @main(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {{
  %a = call @layer(%x, %w) : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %b = call @layer(%a, %w) : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  // {ODD}
  %c = stablehlo.dot %b, %w
      : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %d = stablehlo.negate %c : tensor<?x8xf32>
  %e = stablehlo.abs %d : tensor<?x8xf32>
  return %e : tensor<?x8xf32>
}}
func.func private @layer(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {{
  %y = stablehlo.dot %x, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  %z = stablehlo.multiply %y, %y : tensor<?x8xf32>
  return %z : tensor<?x8xf32>
}}
func.func @"{ODD}"(%x: tensor<f32>) -> tensor<f32> {{
  return %x : tensor<f32>
}}
"""


@pytest.fixture
def explore(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def explore(program, *flags):
        (tmp_path / "m.mlir").write_bytes(program.encode() if isinstance(program, str) else program)
        assert main(["explore", "m.mlir", *flags]) == 0
        page = (tmp_path / "m.html").read_text("utf-8")
        return json.loads(re.search(r'application/json">(.*?)</script>', page, re.S)[1])

    return explore


def places_by_dispatch(data):
    return [
        {tuple(data["places"][x]) for origin in node["computes"] for x in data["origins"][origin]}
        for node in data["functions"][0]["nodes"]
        if node["kind"] == "dispatch"
    ]


@pytest.mark.parametrize("saved", [MODEL, "\ufeff" + MODEL.replace("\n", "\r\n")])
def test_each_line_leads_to_the_dispatch_that_computes_it(explore, saved):
    data = explore(saved, "--target=opencl")
    names = [pane["name"] for pane in data["panes"]]
    assert names == ["source", "input", "linalg", "flow", "stream", "kernel", "code"]
    assert data["panes"][0]["lines"] == MODEL.splitlines()
    lines = [{line for _, line in places} for places in places_by_dispatch(data)]
    assert lines == [{2, 12, 13}, {3, 12, 13}, {5, 7, 8}]  # the negation was fused away

    nodes = data["functions"][0]["nodes"]
    assert [node["kernel"] for node in nodes] == [None, None, 0, 0, 1, None]
    assert [node["reads"] for node in nodes] == [[], [], [0, 1], [1, 2], [1, 3], [4]]
    source = data["panes"][0]["origins"]
    assert source[3] is None and source[4] == source[5] and source[0] == source[9]
    assert data["profile"] is None


def test_locations_in_another_file_are_followed(explore):
    data = explore(MODEL.replace("%d : tensor<?x8xf32>", '%d : tensor<?x8xf32> loc("net.py":70:1)'))
    assert data["panes"][0]["note"] == "as refc read it"
    assert ("net.py", 70) in places_by_dispatch(data)[2]


@pytest.mark.parametrize("program", programs.PROGRAMS)
def test_the_graph_is_whole_and_live_buffers_are_apart(explore, program):
    data = explore(lowered(program, *programs.arguments_of(program)), "--target=opencl")
    [function] = data["functions"]
    nodes, stream = function["nodes"], data["panes"][4]
    commands = {stream["origins"][line] for line in stream["principal"]}
    read = {other for node in nodes for other in node["reads"]}
    for number, node in enumerate(nodes):
        if node["kind"] == "dispatch":
            assert node["computes"] and number in read and node["origin"] in commands
            assert (
                f"── {node['name']}.cl"
                == data["panes"][6]["lines"][data["panes"][6]["kernels"].index(node["kernel"])]
            )
    for arena in function["memory"]["arenas"]:
        assert all(
            0 <= x["first"] <= x["last"] < len(stream["principal"]) for x in arena["buffers"]
        )
        assert all(x["offset"] + x["size"] <= arena["size"] for x in arena["buffers"])
        for x, y in combinations(sorted(arena["buffers"], key=lambda x: x["offset"]), 2):
            at_once = x["first"] <= y["last"] and y["first"] <= x["last"]
            assert not at_once or x["offset"] + x["size"] <= y["offset"]


@pytest.mark.parametrize("phase", ["linalg", "flow", "stream"])
def test_a_program_may_start_at_any_level(explore, phase):
    data = explore(refc.compile_str(MODEL, extra_args=[f"--compile-to={phase}"]), "--target=vulkan")
    assert len(places_by_dispatch(data)) == (0 if phase == "stream" else 3)
    assert len(data["functions"][0]["memory"]["arenas"][0]["buffers"]) == 2
    assert "bytes that are not text" in data["panes"][-1]["lines"][1]


def test_weights_stay_out(explore, tmp_path):
    weights = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    data = explore(lowered(lambda x: x @ weights, weights[0]), "--target=opencl")
    assert (tmp_path / "m.html").stat().st_size < weights.nbytes / 8
    for pane in data["panes"][:5]:
        assert any('dense<"0x…"> : tensor<512x512xf32>' in line for line in pane["lines"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target=reference"], "choose a compiled target"),
        (["--function=absent"], "there is no function @absent"),
        (["-o", "m.mlir"], "would replace the program"),
        (["--profile"], "has dynamic sizes"),
        (["--input=2x8xf32=1"], "takes 2 arguments"),
    ],
)
def test_a_mistake_gets_a_message_and_no_page(explore, tmp_path, capsys, flags, message):
    (tmp_path / "m.mlir").write_text(MODEL)
    assert main(["explore", "m.mlir", *flags]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["m.mlir"]


def test_the_page_in_a_browser(explore, tmp_path, monkeypatch):
    monkeypatch.setattr("refc.profiling.limits_of", lambda *_: Limits(100, 10, 50))  # it is slow
    explore(MODEL, "--input=16x8xf32=1", "--input=8x8xf32=0.5", "--seconds=0.01")
    with opened(tmp_path / "m.html") as page:

        def marked(pane, mark="chosen"):
            return " ".join(page.locator(f"#{pane} .{mark}").all_text_contents())

        def press(*keys):
            for key in keys:
                page.keyboard.press(key)

        shown = [pane.get_attribute("id") for pane in page.locator(".panel:visible").all()]
        assert shown == ["source", "flow", "profile"]
        press(*"2356789")
        assert page.locator(".panel:visible").count() == 10
        assert ODD in page.text_content("#source-3") and ODD in page.text_content("#function")
        assert page.locator("img").count() == 0
        assert "2 buffers of 1.0 KiB" in page.text_content("#arena")

        press("/", "7", "Enter", "Escape")  # the negation
        assert "stablehlo.negate" in marked("source") and "stablehlo.negate" in marked("input")
        assert "arith.negf" in marked("linalg") and "arith.negf" in marked("flow", "related")
        for pane in ("stream", "kernel", "code"):
            assert "contract_2" in marked(pane, "related")
        assert "contract_2" in marked("graph") and "contract_2" in marked("profile")

        press("Home", "ArrowDown", "ArrowDown")  # the second call, alone
        assert page.locator("#graph .chosen").get_attribute("id") == "graph-3"
        assert "offset 512" in marked("arena")

        page.click("#graph-2")
        assert "%a = call" in marked("source") and "%b = call" not in marked("source")
        press("z")
        assert page.is_visible("#graph") and not page.is_visible("#source")
        press("z", "2", "Escape")
        assert page.is_visible("#source") and not page.is_visible("#input")
        assert page.locator(".chosen").count() == 0
