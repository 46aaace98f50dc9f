"""This module lists each op's properties, since bytecode stores only their values, by name order.

`?` marks an optional property. `|` separates the layouts that an op has had over the years, which
differ in length.
"""

from functools import cache

CONV = (
    "input_batch_dimension input_feature_dimension input_spatial_dimensions "
    "kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions "
    "output_batch_dimension output_feature_dimension output_spatial_dimensions"
)
DOT = (
    "lhs_batching_dimensions rhs_batching_dimensions "
    "lhs_contracting_dimensions rhs_contracting_dimensions"
)
ALGORITHM = (
    "lhs_precision_type rhs_precision_type accumulation_type lhs_component_count "
    "rhs_component_count num_primitive_operations allow_imprecise_accumulation"
)
GATHER = (
    "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims "
    "start_index_map index_vector_dim"
)
SCATTER = (
    "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims "
    "scatter_dims_to_operand_dims index_vector_dim"
)
APPROXIMATED = (
    *("cbrt", "cosine", "exponential", "exponential_minus_one", "log", "log_plus_one"),
    *("logistic", "rsqrt", "sine", "sqrt", "tan", "tanh"),
)

_GROUPS = "replica_groups channel_handle?"
_WINDOW = (
    "dimension_numbers window_strides? lhs_dilation? rhs_dilation? window_reversal? "
    "feature_group_count batch_group_count precision_config?"
)
_CUSTOM_CALL = (
    "call_target_name has_side_effect? backend_config? api_version? called_computations? "
    "operand_layouts? result_layouts? output_operand_aliases?"
)
_TRANSFER = "channel_handle is_host_transfer?"

# An op's oldest layout comes first. VHLO has the same properties, but for those in `vhlo.py`.
STABLEHLO = {
    **dict.fromkeys(APPROXIMATED, "| result_accuracy?"),
    "all_gather": f"all_gather_dim {_GROUPS} use_global_device_ids?",
    "all_reduce": f"{_GROUPS} use_global_device_ids?",
    "all_to_all": f"split_dimension concat_dimension split_count {_GROUPS}",
    "batch_norm_grad": "epsilon feature_index",
    "batch_norm_inference": "epsilon feature_index",
    "batch_norm_training": "epsilon feature_index",
    "broadcast": "broadcast_sizes",
    "broadcast_in_dim": "broadcast_dimensions",
    "cholesky": "lower?",
    "collective_broadcast": f"{_GROUPS} | {_GROUPS} has_dynamic_root?",
    "collective_permute": "source_target_pairs channel_handle?",
    "collective_reduce": f"{_GROUPS} use_global_device_ids? has_dynamic_root?",
    "compare": "comparison_direction compare_type?",
    "composite": "name composite_attributes? decomposition version?",
    "concatenate": "dimension",
    "constant": "value",
    "convolution": f"{_WINDOW} padding?",
    "cross-replica-sum": "replica_groups",
    "custom_call": f"{_CUSTOM_CALL} | {_CUSTOM_CALL} result_tilings?",
    "dot": "precision_config?",
    "dot_general": (
        "dot_dimension_numbers precision_config? | "
        "dot_dimension_numbers precision_config? algorithm?"
    ),
    "dynamic_broadcast_in_dim": (
        "broadcast_dimensions known_expanding_dimensions? known_nonexpanding_dimensions?"
    ),
    "dynamic_conv": f"{_WINDOW} padding? | {_WINDOW}",
    "dynamic_gather": "dimension_numbers indices_are_sorted?",
    "dynamic_iota": "iota_dimension",
    "dynamic_slice": "slice_sizes",
    "einsum": "einsum_config",
    "fft": "fft_type fft_length",
    "gather": "dimension_numbers slice_sizes indices_are_sorted?",
    "get_dimension_size": "dimension",
    "get_tuple_element": "index",
    "infeed": "infeed_config? layout?",
    "iota": "iota_dimension",
    "map": "dimensions",
    "outfeed": "outfeed_config?",
    "pad": "edge_padding_low edge_padding_high interior_padding",
    "recv": f"{_TRANSFER} | {_TRANSFER} source_target_pairs?",
    "reduce": "dimensions",
    "reduce_precision": "exponent_bits mantissa_bits",
    "reduce_scatter": f"scatter_dimension {_GROUPS} use_global_device_ids?",
    "reduce_window": "window_dimensions window_strides? base_dilations? window_dilations? padding?",
    "reverse": "dimensions",
    "rng": "rng_distribution",
    "rng_bit_generator": "rng_algorithm",
    "scatter": "scatter_dimension_numbers indices_are_sorted? unique_indices?",
    "select_and_scatter": "window_dimensions? window_strides? padding?",
    "send": f"{_TRANSFER} | {_TRANSFER} source_target_pairs?",
    "set_dimension_size": "dimension",
    "slice": "start_indices limit_indices strides",
    "sort": "dimension? is_stable?",
    "torch_index_select": "dim batch_dims",
    "transpose": "permutation",
    "triangular_solve": "left_side lower unit_diagonal transpose_a",
    "unary_einsum": "einsum_config",
}

_TOSA_CONV = "pad stride dilation acc_type local_bound?"
_TOSA = {
    **dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d"), _TOSA_CONV),
    **dict.fromkeys(("argmax", "reduce_max", "reduce_min"), "axis nan_mode?"),
    **dict.fromkeys(("reduce_all", "reduce_any", "reduce_product", "reduce_sum"), "axis"),
    **dict.fromkeys(("concat", "dim", "reverse"), "axis"),
    **dict.fromkeys(("const", "const_shape"), "values"),
    **dict.fromkeys(("maximum", "minimum"), "nan_mode?"),
    **dict.fromkeys(("variable_read", "variable_write"), "name"),
    "arithmetic_right_shift": "round",
    "avg_pool2d": "kernel stride pad acc_type",
    "clamp": "min_val max_val nan_mode?",
    "fft2d": "inverse local_bound?",
    "max_pool2d": "kernel stride pad nan_mode?",
    "rescale": "scale32 rounding_mode per_channel input_unsigned output_unsigned",
    "resize": "mode",
    "rfft2d": "local_bound?",
    "transpose": "perms",
    "transpose_conv2d": "out_pad stride acc_type local_bound?",
    "variable": "sym_name var_shape type initial_value?",
}

_FUNC = "sym_name function_type sym_visibility? arg_attrs? res_attrs?"
_SLICE = "operandSegmentSizes static_offsets static_sizes static_strides"
_SCAN = (
    "operandSegmentSizes resultSegmentSizes dimension is_associative? is_reverse? scan_dim_size?"
)
_OTHERS = {
    "builtin.module": "sym_name? sym_visibility?",
    "func.func": f"{_FUNC} | {_FUNC} no_inline?",
    "func.call": (
        "callee | callee no_inline? | callee arg_attrs? res_attrs? | "
        "callee arg_attrs? res_attrs? no_inline?"
    ),
    "arith.constant": "value",
    "arith.cmpi": "predicate",
    "arith.cmpf": "predicate | predicate fastmath?",
    "cf.assert": "msg",
    "cf.cond_br": "operandSegmentSizes | operandSegmentSizes branch_weights?",
    "chlo.scan": _SCAN,
    "mhlo.scan": _SCAN,
    "chlo.broadcast_compare": "broadcast_dimensions? comparison_direction compare_type?",
    "chlo.constant": "value",
    "chlo.constant_like": "value",
    "chlo.ragged_dot": "ragged_dot_dimension_numbers precision_config?",
    "chlo.top_k": "k | k is_stable?",
    "mhlo.all_to_all": f"split_dimension? concat_dimension? split_count? {_GROUPS}",
    "mhlo.copy": "cross_program_prefetch_index?",
    "mhlo.custom_call": f"{_CUSTOM_CALL} custom_call_schedule?",
    "mhlo.domain": "kind entry_metadata exit_metadata",
    "mhlo.fusion": "fusion_kind? output_operand_aliases?",
    "mhlo.ragged_dot": "ragged_dot_dimension_numbers precision_config?",
    "mhlo.topk": "k largest? | k largest? is_stable?",
    "mhlo.trace": "tag",
    "sdy.constant": "value",
    "sdy.data_flow_edge": "sharding?",
    "sdy.manual_computation": "in_shardings out_shardings manual_axes",
    "sdy.mesh": "sym_name mesh",
    "sdy.named_computation": "name in_shardings? out_shardings?",
    "sdy.propagation_barrier": "allowed_direction",
    "sdy.reshard": "sharding",
    "sdy.sharding_constraint": "sharding",
    "sdy.sharding_group": "group_id",
    "shape.const_shape": "shape",
    "shape.const_size": "value",
    "shape.const_witness": "passing",
    "shape.cstr_require": "msg",
    "shape.broadcast": "error?",
    "tensor.collapse_shape": "reassociation",
    "tensor.expand_shape": "reassociation | reassociation static_output_shape",
    "tensor.extract_slice": _SLICE,
    "tensor.insert_slice": _SLICE,
}

# A layout has the name of each property, and whether it is optional.
PropertyLayout = tuple[tuple[str, bool], ...]


def parse_layouts(text: str) -> list[PropertyLayout]:
    return [
        tuple(sorted((word.rstrip("?"), word.endswith("?")) for word in layout.split()))
        for layout in text.split("|")
    ]


@cache
def layouts_of(name: str) -> list[PropertyLayout]:
    dialect, _, mnemonic = name.partition(".")
    if name in _OTHERS:
        return parse_layouts(_OTHERS[name])
    if name.startswith("chlo.broadcast_"):
        return parse_layouts("broadcast_dimensions?")
    if dialect in ("arith", "math"):  # Their other ops have only flags that permit optimisations.
        return parse_layouts("flags? | flags? roundingmode?")
    if dialect in ("stablehlo", "mhlo") and mnemonic in STABLEHLO:
        return parse_layouts(STABLEHLO[mnemonic])
    if dialect == "tosa" and mnemonic in _TOSA:
        return parse_layouts(_TOSA[mnemonic])
    return []
