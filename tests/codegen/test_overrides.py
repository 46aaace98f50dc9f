import json
import re

import pytest

import refc
from refc.codegen import tuning_file
from refc.codegen.overrides import key_of
from refc.codegen.tuning_file import Entry
from refc.dialects import flow
from refc.errors import CompileWarning
from tests.hinted import chosen, matmul, tiles
from tests.support import after

pytestmark = pytest.mark.filterwarnings("error::refc.errors.CompileWarning")

HINTED = matmul(tiles("[[16, 16]]"))


def keys(text):
    return [key_of(op) for op in after(text, "allocate").ops if isinstance(op, flow.Executable)]


@pytest.fixture
def tuning(tmp_path):
    def flag(*entries):
        tuning_file.write(tmp_path / "t.json", list(entries))
        return f"--tuning={tmp_path / 't.json'}"

    return flag


def test_a_key_follows_only_what_is_computed():
    [key] = keys(matmul())
    other = "func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {\n%0 = mhlo.abs %x : tensor<3xf32>"
    assert key in keys(f"{other}\nreturn %0 : tensor<3xf32>\n}}\n{HINTED.replace('%a', '%left')}")
    assert key not in keys(matmul().replace("abs", "negate")) + keys(matmul().replace("40", "41"))


def test_a_switch_outranks_an_entry_which_outranks_a_hint(tuning):
    [key] = keys(matmul())
    assert chosen(HINTED, "vulkan", tuning(Entry("vulkan", key))) == chosen(HINTED, "vulkan")
    assert chosen(HINTED, "vulkan", tuning(Entry("vulkan", key, {}))) == chosen(matmul(), "vulkan")
    flag = tuning(Entry("vulkan", key, {"register-tiles": 1, "workgroup-size": 64}))
    assert chosen(HINTED, "vulkan", flag)[0]["workgroup-size"] == 64
    assert chosen(HINTED, "vulkan", flag, "--disable=register-tiles")[0]["register-tiles"] == 0


def test_entries_that_do_not_apply_are_reported(tuning):
    [key] = keys(matmul())
    entries = [
        Entry("vulkan", key, {"workgroup-size": 3, "gone": 1}, "product"),
        Entry("cuda", key, {}),
        Entry("vulkan", "0" * 32, {}, "old product"),
    ]
    with pytest.warns(CompileWarning) as caught:
        assert chosen(matmul(), "vulkan", tuning(*entries)) == chosen(matmul(), "vulkan")
    expected = [
        "'product' cannot set workgroup-size = 3: here it must be .*; gone = 1: .* other choices",
        "1 tuning entry is not used: made for 'cuda', and this compile is for vulkan",
        "'old product' is stale",
    ]
    for warning, pattern in zip(caught, expected, strict=True):
        assert re.search(f"t.json: .*{pattern}", str(warning.message))


def contents(**changes):
    return json.dumps({"format": "refc tuning", "version": 1, "entries": []} | changes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a tuning file"),
        ("[" * 100_000, "not a tuning file"),
        (contents(format="other"), "not a tuning file"),
        (contents(version=2), "has version 2, but this refc reads 1"),
        (contents(entries=3), "no list of entries"),
        (contents(entries=[{"target": "cpu"}]), "entry 1 .* malformed"),
        (contents(entries=[{"target": "", "dispatch": "", "choices": {"a": 0.5}}]), "entry 1"),
        (contents(entries=[{"target": "", "dispatch": "", "speedup": 0}]), "entry 1"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    (path := tmp_path / "t.json").write_text(text)
    with pytest.raises(refc.CompileError, match=f"t.json: .*{cause}"):
        chosen(matmul(), "cpu", f"--tuning={path}")


def test_a_file_reads_back_as_an_editor_may_save_it(tmp_path):
    entries = [Entry("cuda", "a", {"x": 1}, 'é"', "GPU", 1.5, [{}, {"x": 1}]), Entry("cuda", "b")]
    tuning_file.write(path := tmp_path / "t.json", entries)
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert tuning_file.read(path) == entries
