import os
import pickle
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import refc
from refc.codegen.machine import ANY_CPU
from refc.host import calls, threads
from refc.lowering.pipeline import passes_for, run_passes
from refc.lowering.text import parse
from tests.gpus import GPU_TARGETS, compiled_for, missing
from tests.support import assert_close, assert_parses_back, interpret, run
from tests.test_pages import ROOT

HERE = Path(__file__).parent
T, TOKEN = "tensor<2xf32>", "!stablehlo.token"
XS = np.float32([[1, 2], [30, 40]])
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"


def all_reduce(x="%x", reducer="add", groups="dense<[[0, 1]]> : tensor<1x2xi64>"):
    return f"""%y = "stablehlo.all_reduce"({x}) ({{
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.{reducer} %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }}) {{replica_groups = {groups}}} : ({T}) -> {T}"""


def program(attributes="", **bodies):
    functions = (
        f"func.func @{name}(%x: {T}) -> {T} {{\n{body}\nreturn %y : {T}\n}}"
        for name, body in bodies.items()
    )
    return f"module attributes {{{attributes}}} {{ {' '.join(functions)} }}"


MIXED = program(
    main=all_reduce(),
    swap=f"""%y = "stablehlo.collective_permute"(%x)
      {{source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>}} : ({T}) -> {T}""",
    listen=f"""%start = stablehlo.after_all : {TOKEN}
      %y, %end = "stablehlo.recv"(%start) {{{CHANNEL},
        source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>}}
        : ({TOKEN}) -> ({T}, {TOKEN})""",
    starve=f"""%start = stablehlo.after_all : {TOKEN}
      %y, %end = "stablehlo.infeed"(%start) : ({TOKEN}) -> ({T}, {TOKEN})""",
    skip=f"%y = stablehlo.optimization_barrier %x : {T}",
)
FAILURES = {  # by what each rank calls
    ("main", "starve"): "infeed has nothing to read",
    ("skip", "starve"): "infeed has nothing to read",
    ("main", "swap"): r"disagree: rank \d is at stablehlo.(all_reduce|collective_permute) of",
    ("main", "skip"): "disagree: .* the end of its work",
    ("listen", "listen"): "wait for what none of them sends: rank 0 is at a transfer",
    ("main", "listen"): "wait for what none of them sends: rank 0 is at stablehlo.all_reduce",
    ("skip", "listen"): "wait for what none of them sends: rank 0 is at the end",
}


def python(*arguments, launcher=(), fails=False):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "REFC_THREADS": "1"}
    command = [*launcher, sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert (finished.returncode != 0) == fails, finished.stderr
    return finished.stdout + finished.stderr


def mpiexec(count):
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (find_spec("mpi4py") and (found := shutil.which("mpiexec", path=folders))):
        missing("MPI needs mpi4py and mpiexec: pip install mpi4py mpich")
    return [found, "-n", str(count)]


def under_mpi(count, jobs, folder):
    """For each job, how it ended on each rank."""
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    python(HERE / "under_mpi.py", folder, launcher=mpiexec(count))
    ranks = (pickle.loads((folder / str(rank)).read_bytes()) for rank in range(count))
    return list(zip(*ranks, strict=True))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    path = tmp_path_factory.mktemp("jax") / "cases"
    python(HERE / "with_jax.py", path)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("name", ["two", "four", "square", "nested", "pmap"])
def test_jax_programs_agree_with_xla_in_threads(name, cases):
    case = cases[name]
    for spelling in case.keys() - {"argument", "results", "through refc.jit"}:
        assert_close(run(case[spelling], case["argument"], target="reference"), case["results"])
    assert_close(run(case["shardy"], case["argument"]), case["results"])


@pytest.mark.parametrize("name", ["square", "pmap"])
def test_jit_runs_jax_functions_on_ranks(name, cases):
    assert_close(cases[name]["through refc.jit"], cases[name]["results"])


def test_jit_takes_an_abstract_mesh_from_its_context():
    import jax

    def body(x):
        return jax.lax.psum(x * jax.lax.axis_index("i"), "i")

    @refc.jit(target="reference")
    def total(x):
        return jax.shard_map(body, in_specs=jax.P("i"), out_specs=jax.P())(x)

    for count, expected in ((2, [2, 3]), (4, [14])):
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((count,), ("i",))):
            assert total(np.arange(4)).tolist() == expected


def test_blocks_may_have_dynamic_sizes(cases):
    case = cases["two"]
    assert_close(run(case["symbolic"], case["argument"]), case["results"])


def test_each_pass_keeps_the_meaning_on_ranks(cases):
    case = cases["square"]
    assert_parses_back(module := parse(case["shardy"]))
    for step in run_passes(module, passes_for(ANY_CPU, module)):
        if step.name in ("resolve-ranks", "convert-to-linalg", "allocate"):
            assert_parses_back(module)
            for results in threads.run(4, lambda rank: interpret(module, case["argument"])):
                assert_close(results, case["results"])


def test_jax_programs_agree_with_xla_on_four_processes(cases, tmp_path):
    names = ["four", "square"]
    jobs = [(refc.compile_str(cases[name]["shardy"]), cases[name]["argument"]) for name in names]
    for name, outcomes in zip(names, under_mpi(4, jobs, tmp_path), strict=True):
        for results in outcomes:
            assert_close(results, cases[name]["results"])


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_ranks_share_a_gpu(target):
    assert_close([compiled_for(target, program(main=all_reduce()))(XS)], [XS + XS[::-1]])


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_arguments_and_results_are_stacked_by_rank(target):
    main = refc.load(refc.compile_str(program(main=all_reduce()), [target])).main
    assert_close([main(XS), main(XS[0])], [XS + XS[::-1], 2 * XS[[0, 0]]])
    with pytest.raises(refc.ArgumentError, match="stacked for 3 ranks, but the program has 2"):
        main(XS[[0, 1, 1]])


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_every_rank_reduces_in_the_order_of_its_group(target):
    everyone = all_reduce(reducer="subtract", groups="dense<> : tensor<0x0xi64>")
    xs = np.random.default_rng(0).standard_normal((9, 2), np.float32)
    [result] = run(program("mhlo.num_replicas = 9", main=everyone), xs, target=target)
    assert_close([result], [np.tile(np.subtract.accumulate(xs)[-1], (9, 1))], tolerance=0)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_an_infeed_knows_its_rank(target, monkeypatch):
    monkeypatch.setattr(calls, "_registered", {})
    refc.register_custom_call("stablehlo.infeed", lambda config: XS[refc.current_rank()])
    assert_close([refc.load(refc.compile_str(MIXED, [target])).starve(XS)], [XS])


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_threads_all_end_with_an_error_and_can_go_on(target):
    module = refc.load(refc.compile_str(MIXED, [target]))
    for names, message in FAILURES.items():
        with pytest.raises(refc.ExecutionError, match=message):
            refc.on_each_rank(module, lambda rank, own, names=names: own[names[rank]](XS[rank]))
    with pytest.raises(ZeroDivisionError, match="on rank 1"):
        refc.on_each_rank(module, lambda rank, own: own.main(XS[0] * (1 / (1 - rank))))
    with pytest.raises(refc.ExecutionError, match="a rank cannot start ranks"):
        refc.on_each_rank(module, lambda rank, own: module.main(XS))
    assert_close(refc.on_each_rank(module, lambda rank, own: own.swap(XS[rank])), XS[::-1])


def test_two_processes_all_end_with_an_error_and_can_go_on(cases, tmp_path):
    artifact = refc.compile_str(MIXED)
    for_three = refc.compile_str(
        program("mhlo.num_replicas = 3", main="%y = stablehlo.abs %x : " + T)
    )
    jobs = [(artifact, XS[0], names) for names in FAILURES]
    jobs += [(refc.compile_str(cases["two"]["shardy"]), cases["two"]["argument"])]
    jobs += [(for_three, XS), (artifact, XS), (artifact, XS[0], ["main", "exit"])]
    *failed, from_jax, miscounted, summed, deserted = under_mpi(2, jobs, tmp_path)
    for outcomes, message in zip(failed, FAILURES.values(), strict=True):
        assert all(re.search(message, outcome) for outcome in outcomes), outcomes
    for results in from_jax:
        assert_close(results, cases["two"]["results"])
    assert set(miscounted) == {"this program is written for 3 ranks, but mpiexec started 2"}
    assert_close([result for [result] in summed], [XS + XS[::-1]] * 2)
    assert deserted[0].endswith("rank 1 failed: its process has exited")


def test_a_process_that_fails_before_it_loads_ends_the_others():
    script = """if True:
        import os, refc
        if "1" in (os.environ.get("PMI_RANK"), os.environ.get("PMIX_RANK")):
            refc.load(b"")
        from mpi4py import MPI"""
    assert "not a refc artifact" in python("-c", script, launcher=mpiexec(2), fails=True)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_each_rank_has_its_own_state(target, tmp_path):
    text = f"""util.global private mutable @held : {T}
    util.initializer {{
      %id = stablehlo.replica_id : tensor<ui32>
      %float = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
      %first = stablehlo.broadcast_in_dim %float, dims = [] : (tensor<f32>) -> {T}
      util.global.store %first, @held : {T}
      util.return
    }}"""
    body = f"""%old = util.global.load @held : {T}
      {all_reduce()}
      %new = stablehlo.add %old, %y : {T}
      util.global.store %new, @held : {T}"""
    module = refc.load(refc.compile_str(text + program(main=body), [target]))

    def held():
        return refc.on_each_rank(module, lambda rank, own: refc.state_of(own)["held"].tolist())

    module.main(XS)
    assert held() == [[31, 42], [32, 43]]
    refc.state_of(module).save(tmp_path / "saved")
    refc.state_of(module).update({"held": XS[0]})
    assert held() == [[1, 2], [1, 2]]
    refc.state_of(module).restore(tmp_path / "saved")
    assert held() == [[31, 42], [31, 42]]


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("mhlo.num_replicas = 1", r"<string>:2:\d+: .* written for 2 replicas, but runs on 1"),
        ("mhlo.num_replicas = 3", "written for 2 replicas, but runs on 3"),
        ("mhlo.num_replicas = 0", "mhlo.num_replicas is a positive integer"),
        ("mhlo.num_replicas = 5000", "written for 5000 ranks; refc runs up to 1024"),
    ],
)
def test_a_wrong_number_of_ranks_is_named(target, attributes, message):
    with pytest.raises(refc.CompileError, match=message):
        refc.compile_str(program(attributes, main=all_reduce()), [target])


@pytest.mark.parametrize(
    ("sharding", "message"),
    [
        ('<@mesh, [{"b"}]>', r"4 blocks of tensor<1xf32> make tensor<2xf32>"),
        ('<@mesh, [{"a", "a"}]>', "the axes do not overlap"),
        ('<@mesh, [{"c"}]>', "along axes of the mesh"),
        ("<@mesh, [{}]>", "what is not split keeps its type"),
        ('<@mesh, [{"a"}], unreduced={"b"}>', "unreduced manual axis is not supported"),
        ('<@other, [{"a"}]>', "names the mesh @other, which is not defined"),
    ],
)
def test_a_sharding_that_does_not_fit_is_refused(sharding, message):
    body = f"""%y = sdy.manual_computation(%x) in_shardings=[{sharding}]
        out_shardings=[<@mesh, [{{"a"}}]>] manual_axes={{"a", "b", "c"}} (%z: tensor<1xf32>) {{
      sdy.return %z : tensor<1xf32>
    }} : ({T}) -> {T}"""
    with pytest.raises(refc.CompileError, match=message):
        refc.compile_str('sdy.mesh @mesh = <["a"=2, "b"=4]>' + program(main=body))


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_an_automatically_partitioned_program_runs_whole_with_one_note(target):
    body = f'%y = sdy.sharding_constraint %x <mesh<["a"=2]>, [{{"a"}}]> : {T}'
    with pytest.warns(UserWarning, match="over 2 devices .* runs it unpartitioned") as notes:
        results = run(program("mhlo.num_partitions = 2", main=body), XS[0], target=target)
    assert len(notes) == 1
    assert_close(results, XS[:1])
