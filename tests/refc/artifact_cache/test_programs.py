import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import refc
from refc.artifact_cache import keys
from refc.artifact_cache.weights import Sources
from refc.cli import main
from refc.codegen import tuning_file
from refc.errors import CompileWarning
from refc.host import calls
from tests.hinted import matmul, tiles
from tests.with_onnx import model_of

NEGATE = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.negate %x : tensor<3xf32>
  return %y : tensor<3xf32>
}"""
X = np.random.default_rng(0).standard_normal((16, 128), np.float32)


def weight(seed):
    return np.random.default_rng(seed).standard_normal((128, 96), np.float32)


def product(w, case=str.upper):
    return f"""func.func @main(%x: tensor<16x128xf32>) -> tensor<16x96xf32> {{
  %w = stablehlo.constant dense<"0x{case(w.tobytes().hex())}"> : tensor<128x96xf32>
  %y = stablehlo.dot %x, %w : (tensor<16x128xf32>, tensor<128x96xf32>) -> tensor<16x96xf32>
  return %y : tensor<16x96xf32>
}}"""


def save_onnx(path, w, is_external):
    model = model_of("(float[16,128] x) => (float[16,96] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    path.with_name("data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=is_external, location="data")


def test_each_thing_that_shapes_an_artifact_is_in_its_key(compiles, monkeypatch, tmp_path):
    tuning = tmp_path / "tuning.json"
    tuning.write_text(json.dumps({"format": tuning_file.FORMAT, "version": 1, "entries": []}))

    def assert_compiles_once(text=NEGATE, targets=None, flags=()):
        before, first = len(compiles), refc.compile_str(text, targets, extra_args=flags)
        assert refc.compile_str(text, targets, extra_args=flags) == first
        assert len(compiles) == before + 1

    assert_compiles_once()
    assert_compiles_once(NEGATE.replace("negate", "abs"))
    assert_compiles_once("\n" + NEGATE)
    assert_compiles_once(targets=["reference"])
    assert_compiles_once(targets=["cpu", "reference"])
    for flag in ("--demote-f64-to-f32", "--disable=simplify", "--const-eval-budget=0"):
        assert_compiles_once(flags=[flag])
    assert_compiles_once(flags=[f"--tuning={tuning}"])
    tuning.write_text(tuning.read_text() + " ")
    assert_compiles_once(flags=[f"--tuning={tuning}"])
    monkeypatch.setitem(calls._registered, "a call of the user's", print)
    assert_compiles_once()
    monkeypatch.setattr(keys, "_host", lambda: ["another processor"])
    assert_compiles_once()
    monkeypatch.setattr(keys, "_compiler_digest", lambda: "another refc")
    assert_compiles_once()


def test_the_key_covers_every_module_of_refc():
    files = set(map(os.path.realpath, keys._source_files()))
    own = [x for name, x in sys.modules.items() if name.split(".")[0] == "refc"]
    assert {os.path.realpath(module.__file__) for module in own} <= files


def test_nothing_is_cached_once_the_source_is_newer_than_the_process(entries, monkeypatch):
    monkeypatch.setattr(keys, "IMPORTED_AT", 0)
    refc.compile_str(NEGATE)
    keys._is_source_unchanged.cache_clear()
    assert not entries


def test_warnings_dumps_and_traces_happen_each_time(compiles, tmp_path, capsys):
    for _ in range(2):
        with pytest.warns(CompileWarning, match="<string>:2:3: .*compilation_info"):
            refc.compile_str(matmul(tiles("[[8, 8, 8, 8, 8, 8, 8]]")), ["opencl"])
    assert len(compiles) == 1
    for folder in (tmp_path / "a", tmp_path / "a"):
        refc.compile_str(NEGATE, extra_args=[f"--dump-kernels={folder}", "--mlir-timing"])
        [dump] = folder.iterdir()
        dump.unlink()
        assert "Execution time report" in capsys.readouterr().err


def test_an_error_names_the_file_that_was_given(compiles, tmp_path):
    text = """func.func @main(%x: tensor<f32>) {
  check.expect_eq_const %x, dense<1.0> : tensor<f32>
  return
}"""
    for name in ("a.mlir", "b.mlir", "a.mlir"):
        (path := tmp_path / name).write_text(text)
        with pytest.raises(refc.ExecutionError, match=f"{name}:2:3"):
            refc.load(refc.compile_file(path)).main(np.float32(2))
    assert len(compiles) == 2


@pytest.mark.parametrize("form", ["text", "lower case bytes", "onnx", "onnx with a data file"])
@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_weights_stay_out_of_the_cache_and_changes_count(form, target, compiles, entries, tmp_path):
    def compiled(w):
        if form == "text":
            return refc.compile_str(product(w), [target])
        if form == "lower case bytes":
            return refc.compile_str(product(w, str.lower).encode(), [target])
        save_onnx(tmp_path / "model.onnx", w, "data" in form)
        return refc.compile_file(tmp_path / "model.onnx", [target])

    changed = weight(0)
    changed[77, 5] += 100
    for count, w in enumerate((weight(0), changed), 1):
        first, second = compiled(w), compiled(w)
        assert first == second and len(compiles) == count
        np.testing.assert_allclose(refc.load(second).main(X), X @ w, rtol=1e-4, atol=1e-4)
    assert max(map(len, entries.values())) < changed.nbytes / 2


@pytest.mark.parametrize("seed", range(10))
def test_a_weight_is_found_at_any_offset_among_others_like_it(seed):
    rng = np.random.default_rng(seed)
    weights = [bytearray(rng.bytes(rng.integers(1 << 14, 1 << 15))) for _ in range(3)]
    weights[1][:8000] = weights[0][:8000]
    spell = [bytes, lambda x: x.hex().encode(), lambda x: x.hex().upper().encode()][seed % 3]
    program = b"".join(rng.bytes(rng.integers(5000)) + spell(x) for x in weights)
    with (sources := Sources(program)).recording():
        sources.locate([*map(bytes, weights), rng.bytes(1 << 14)])
    assert [bytes(span.read(program)) for span in sources._spans.values()] == weights


def test_the_commands_share_the_cache(compiles, tmp_path, capsys):
    (path := tmp_path / "a.mlir").write_text(NEGATE)
    assert main(["compile", str(path)]) == main(["run", str(path), "--input=3xf32=2"]) == 0
    assert "-2" in capsys.readouterr().out and len(compiles) == 1
    assert (tmp_path / "a.refc").read_bytes() == refc.compile_file(path) and len(compiles) == 1


def test_a_warm_process_imports_no_compiler_and_a_damaged_entry_heals(tmp_path):
    script = (
        f"import sys; sys.path[:] = {sys.path}; import refc\n"
        f"print(len(refc.compile_str({NEGATE!r}, ['opencl'])), 'xdsl' in sys.modules)"
    )
    settings = os.environ | {"REFC_CACHE_DIR": str(tmp_path), "REFC_CACHE_ARTIFACTS": "1"}

    def run():
        return subprocess.check_output([sys.executable, "-c", script], env=settings).split()

    size, imports = run()
    assert imports == b"True" and run() == [size, b"False"]
    [entry] = tmp_path.iterdir()
    entry.write_bytes((whole := entry.read_bytes())[:-1])
    assert run() == [size, b"True"] and entry.read_bytes() == whole
