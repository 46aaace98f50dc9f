import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import refc
from refc.host import calls
from tests.support import assert_gives, assert_matches_xla, assert_passes_keep_meaning, run

T = "tensor<4xi32>"
TOKEN = "!stablehlo.token"
ADD = """({
^bb0(%a: tensor<i32>, %b: tensor<i32>):
  %sum = stablehlo.add %a, %b : tensor<i32>
  stablehlo.return %sum : tensor<i32>
})"""
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
XS = np.random.default_rng(0).integers(1, 99, (4, 4), np.int32)
ZERO = np.zeros(4, np.int32)


def ids(rows, key="replica_groups"):
    return f"{key} = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def op(name, attributes, result=T, region=""):
    return f'%y = "stablehlo.{name}"(%x) {region} {{{attributes}}} : ({T}) -> {result}'


def function(name, body, result=T):
    return f"func.func {name}(%x: {T}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n"


def on_grid(grid, result=T, **bodies):
    """Runs the named bodies on the first rows of `XS`, on both targets."""
    count = grid.count("@")
    operands = ", ".join(f"%x{n}" for n in range(count))
    arguments = ", ".join(f"%x{n}: {T}" for n in range(count))
    takes, gives = ", ".join([T] * count), ", ".join([result] * count)
    text = "".join(function(f"private @{name}", body, result) for name, body in bodies.items())
    text += f"""func.func @main({arguments}) -> ({gives}) {{
      {operands.replace("x", "y")} = "interpreter.run_parallel"({operands}) {{programs = {grid}}}
        : ({takes}) -> ({gives})
      return {operands.replace("x", "y")} : {gives}
    }}"""
    results = run(text, *XS[:count], target="reference")
    np.testing.assert_array_equal(run(text, *XS[:count]), results)
    return results


def mesh_axes(*axes):
    mesh = '#stablehlo.mesh<axes = [#stablehlo.mesh_axis<name = "x", size = 4>]>'
    refs = ", ".join(f'#stablehlo.axis_ref<name = "x"{axis}>' for axis in axes)
    return f"replica_groups = #stablehlo.replica_group_mesh_axes<mesh = {mesh}, axes = [{refs}]>"


def gathered(*orders):
    return [XS[list(order)].reshape(-1) for order in orders]


GATHER = "all_gather_dim = 0"
SPLIT = "split_dimension = 0, concat_dimension = 0"
SWAPPED = ids([[1, 0]])


@pytest.mark.parametrize(
    ("name", "attributes", "region", "expected"),
    [
        ("all_gather", f"{GATHER}, {SWAPPED}", "", gathered(*[(2, 0), (3, 1)] * 2)),
        ("all_gather", f"{GATHER}, {SWAPPED}, {CHANNEL}", "", gathered(*[(2, 0, 3, 1)] * 4)),
        (
            "all_gather",
            f"{GATHER}, {ids([[0, 3], [2, 1]])}, {CHANNEL}, use_global_device_ids",
            "",
            gathered((0, 3), (2, 1), (2, 1), (0, 3)),
        ),
        (
            "all_gather",
            f"{GATHER}, {mesh_axes(', sub_axis_info = (1)2')}, {CHANNEL}, use_global_device_ids",
            "",
            gathered(*[(0, 2), (1, 3)] * 2),
        ),
        (
            "all_reduce",
            f"{ids([[0, 1, 3], [2, -1, -1]])}, {CHANNEL}, use_global_device_ids",
            ADD,
            [total := XS[[0, 1, 3]].sum(0), total, XS[2], total],
        ),
        ("cross-replica-sum", SWAPPED, "", [XS[0] + XS[2], XS[1] + XS[3]] * 2),
        (
            "reduce_scatter",
            f"scatter_dimension = 0, {SWAPPED}",
            ADD,
            [*(XS[:2] + XS[2:])[:, 2:], *(XS[:2] + XS[2:])[:, :2]],
        ),
        (
            "all_to_all",
            f"{SPLIT}, split_count = 2, {ids([[0, 1]])}, {CHANNEL}",
            "",
            XS.reshape(2, 2, 2, 2).swapaxes(1, 2).reshape(4, 4),
        ),
        ("collective_permute", ids([[0, 1]], "source_target_pairs"), "", [ZERO, ZERO, *XS[:2]]),
        ("collective_broadcast", f"{SWAPPED}, {CHANNEL}", "", XS[[1, 1, 3, 3]]),
        ("collective_broadcast", ids([[1]]), "", [ZERO, ZERO, *XS[2:]]),
        ("collective_reduce", SWAPPED, ADD, [ZERO, ZERO, *(XS[:2] + XS[2:])]),
    ],
)
def test_on_two_replicas_of_two_partitions(name, attributes, region, expected):
    result = f"tensor<{len(expected[0])}xi32>"
    results = on_grid("[[@f, @f], [@f, @f]]", result, f=op(name, attributes, result, region))
    np.testing.assert_array_equal(results, expected)


def transfer(pairs):
    attributes = f"{CHANNEL}, {ids(pairs, 'source_target_pairs')}"
    return f"""%start = stablehlo.after_all : {TOKEN}
    %sent = "stablehlo.send"(%x, %start) {{{attributes}}} : ({T}, {TOKEN}) -> {TOKEN}
    %y, %end = "stablehlo.recv"(%sent) {{{attributes}}} : ({TOKEN}) -> ({T}, {TOKEN})"""


def test_send_and_recv_follow_their_pairs():
    results = on_grid("[[@f], [@f], [@f]]", f=transfer([[0, 2], [2, 1]]))
    np.testing.assert_array_equal(results, [ZERO, XS[2], XS[0]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (f"%y = stablehlo.negate %x : {T}", "the ranks disagree: .* the end of its work"),
        (op("collective_broadcast", SWAPPED), "the ranks disagree: .*all_reduce"),
        (f'%y = "interpreter.run_parallel"(%x) {{programs = [[@g]]}} : ({T}) -> {T}', "a grid"),
        (op("all_reduce", ids([[0, 1, 2]]), T, ADD), "written for 3 replicas, but runs on 2"),
    ],
)
def test_processes_that_do_not_match_fail_and_do_not_hang(other, message):
    with pytest.raises(refc.Error, match=message):
        on_grid("[[@f], [@g]]", f=op("all_reduce", SWAPPED, T, ADD), g=other)


@pytest.mark.parametrize(
    "body",
    [
        op("all_reduce", ids([[0]]), T, ADD),
        op("all_gather", f"{GATHER}, {ids([[0]])}"),
        op("collective_permute", ids([[0, 0]], "source_target_pairs")),
        transfer([[0, 0]]),
        f"""%future = "stablehlo.async_start"(%x) ({{
        ^bb0(%z: {T}):
          %same = "stablehlo.collective_broadcast"(%z) {{{ids([[0]])}}} : ({T}) -> {T}
          stablehlo.return %same : {T}
        }}) : ({T}) -> !stablehlo.future<{T}>
        %y = "stablehlo.async_done"(%future) : (!stablehlo.future<{T}>) -> {T}""",
        f'%y = stablehlo.custom_call @Sharding(%x) {{mhlo.sharding = ""}} : ({T}) -> {T}',
        f"""%y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{{"d"}}]>]
            out_shardings=[<@mesh, [{{"d"}}]>] manual_axes={{"d"}} (%z: {T}) {{
          sdy.sharding_group %z group_id=0 : {T}
          %moved = sdy.reshard %z <@mesh, [{{"d":(1)1, ?}}p1]> : {T}
          sdy.return %moved : {T}
        }} : ({T}) -> {T}""",
    ],
)
def test_on_a_single_rank_the_operand_comes_back(body):
    text = 'sdy.mesh @mesh = <["d"=1]>\n' + function("@main", body)
    assert_gives(text, [XS[0]], [XS[0]])
    assert_passes_keep_meaning(text, XS[0])


def test_jax_programs_for_a_mesh_of_one_device():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ["d"])

    def local(x):
        total = jax.lax.psum(x, "d") + jax.lax.axis_index("d")
        return jax.lax.all_gather(total, "d", tiled=True) + jax.lax.ppermute(x, "d", [(0, 0)])

    def program(x):
        x = jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, PartitionSpec("d")))
        return jax.shard_map(local, mesh=mesh, in_specs=jax.P("d"), out_specs=jax.P("d"))(x)

    assert_matches_xla(program, XS)


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("body", [op("all_reduce", SWAPPED, T, ADD), transfer([[0, 1]])])
def test_a_program_for_several_ranks_is_refused_on_one(target, body):
    grid = "mhlo.num_replicas = 1, mhlo.num_partitions = 1"
    with pytest.raises(refc.Error, match=r"<string>:\d+:\d+: .* for 2 \w+, but runs on 1"):
        run(f"module attributes {{{grid}}} {{{function('@main', body)}}}", XS[0], target=target)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_the_user_stands_for_the_host_at_the_feeds(target, monkeypatch):
    body = f"""%start = stablehlo.after_all : {TOKEN}
    %sent = "stablehlo.outfeed"(%x, %start) {{outfeed_config = "out"}} : ({T}, {TOKEN}) -> {TOKEN}
    %y, %end = "stablehlo.infeed"(%sent) : ({TOKEN}) -> ({T}, {TOKEN})"""
    with pytest.raises(refc.ExecutionError, match="infeed has nothing to read"):
        run(function("@main", body), XS[0], target=target)
    monkeypatch.setattr(calls, "_registered", {})
    fed = {}
    refc.register_custom_call("stablehlo.outfeed", lambda x, config: fed.update({config: x}))
    refc.register_custom_call("stablehlo.infeed", lambda config: -fed["out"])
    np.testing.assert_array_equal(run(function("@main", body), XS[0], target=target), -XS[:1])


@pytest.mark.parametrize(
    ("body", "number"),
    [
        (op("all_gather", f"all_gather_dim = 1, {SWAPPED}"), "C1"),
        (op("all_gather", f"{GATHER}, {ids([[0, 0]])}"), "C2"),
        (op("all_reduce", ids([[0, 2]]), T, ADD), "C3"),
        (op("all_reduce", f"{SWAPPED}, use_global_device_ids", T, ADD), "C4"),
        (op("all_reduce", SWAPPED, T, ADD.replace("i32", "f32")), "C5"),
        (
            op(
                "all_to_all",
                f"{SPLIT}, split_count = 4, {SWAPPED}",
            ),
            "C8",
        ),
        (op("collective_permute", ids([[0, 1], [2, 1]], "source_target_pairs")), "C3"),
        (transfer([[0, 1]]).replace("type = 1", "type = 2"), "C5"),
    ],
)
def test_constraints(body, number):
    with pytest.raises(refc.CompileError, match=rf"\({number}\)"):
        refc.compile_str(function("@main", body))
