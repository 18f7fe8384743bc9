"""Each operator as the command line sees it.

A `run` function's parameters are filled from the input file's tensors of the same names, and the
keyword-only ones from flags too. A `plan` function's keyword-only parameters are flags. Beside
the plan, it may return inputs for a replay that the plan's problem does not hold.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tilery
from tilery._tools.bench.sparse_conv3d import geometry_of, simulated_scan
from tilery._tools.files.clouds import occupied_voxels, read_points
from tilery._tools.files.tensors import Tensors
from tilery._types import Target

PlanAndInputs = tuple[tilery.Plan, dict[str, Any]]


@dataclass(frozen=True)
class Operator:
    run: Callable[..., Tensors]
    plan: Callable[..., tilery.Plan | PlanAndInputs]


def _attention(
    q: Any,
    k: Any,
    v: Any,
    page_table: Any = None,
    mask: Any = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    *,
    q_lens: Any = None,
    kv_lens: Any = None,
    kv_starts: Any = None,
    causal: Any = False,
    window: Any = None,
    softcap: Any = None,
    scale: Any = None,
) -> Tensors:
    """Writes out and lse."""
    out, lse = tilery.attention(**locals(), return_lse=True)
    return {"out": out, "lse": lse}


def _weights(arrays: dict[str, Any], group: Any, bits: Any) -> tilery.LutWeights:
    arrays = {name: array for name, array in arrays.items() if array is not None}
    if "layout" in arrays:
        if group is not None or bits is not None:
            raise tilery.Error(
                "run: stored arrays have their own layout; give no --group or --bits"
            )
        return tilery.lut_from_arrays(arrays)
    if group is None:
        raise tilery.Error("run: the file has no group, and no layout; give --group")
    if bits is None:
        tables = arrays["tables"]
        bits = {2: 1, 4: 2}.get(tables.shape[-1] if tables.ndim else 0, 4)
    return tilery.lut_pack(**arrays, bits=bits, group=group)


def _lut_matmul(
    x: Any,
    codes: Any,
    tables: Any,
    layout: Any = None,
    bias: Any = None,
    *,
    group: Any = None,
    bits: Any = None,
    scale: Any = None,
    offset: Any = None,
    out_dtype: Any = "int32",
) -> Tensors:
    """Writes out. Codes need a group, unless they are stored arrays, with a layout."""
    weights = _weights({"codes": codes, "tables": tables, "layout": layout}, group, bits)
    out = tilery.lut_matmul(x, weights, bias=bias, scale=scale, offset=offset, out_dtype=out_dtype)
    return {"out": out}


def _lut_linear(
    x: Any,
    codes: Any,
    tables: Any,
    scales: Any = None,
    layout: Any = None,
    bias: Any = None,
    *,
    group: Any = None,
    bits: Any = None,
) -> Tensors:
    """Writes out. Codes need a group, unless they are stored arrays, with a layout."""
    arrays = {"codes": codes, "tables": tables, "scales": scales, "layout": layout}
    return {"out": tilery.lut_linear(x, _weights(arrays, group, bits), bias)}


def _sparse_conv3d(
    features: Any,
    weight: Any,
    indices: Any,
    bias: Any = None,
    *,
    spatial_shape: Any,
    kernel_size: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    submanifold: Any = False,
) -> Tensors:
    """Writes out, out_indices and out_shape. The default kernel size is the weight's."""
    if kernel_size is None:
        kernel_size = weight.shape[1:-1] or 1
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    neighbours = tilery.sparse_map(
        indices, spatial_shape, kernel_size, submanifold=submanifold, **geometry
    )
    return {
        "out": tilery.sparse_conv3d(features, weight, neighbours, bias),
        "out_indices": neighbours.out_indices,
        "out_shape": np.array(neighbours.out_shape),
    }


def _sparse_conv3d_pairs(
    indices: Any, *, kernel_size: Any, out_spatial_shape: Any, stride: Any = 1, padding: Any = 0
) -> Tensors:
    """Writes indices_out and indices_pair."""
    keys, coordinates = tilery.sparse_conv3d_pairs(**locals())
    return {"indices_out": keys, "indices_pair": coordinates}


def _dispatch_layout(
    topk_idx: Any,
    expert_ranks: Any = None,
    *,
    num_experts: Any,
    num_ranks: Any,
    ignore_invalid: Any = False,
) -> Tensors:
    """Writes per_rank, per_expert and is_token_in_rank."""
    per_rank, per_expert, flags = tilery.dispatch_layout(**locals())
    return {"per_rank": per_rank, "per_expert": per_expert, "is_token_in_rank": flags}


def _feeds_repeat(feeds: Any, repeats: Any, *, output_size: Any) -> Tensors:
    """Writes out."""
    return {"out": tilery.feeds_repeat(feeds, repeats, output_size)}


def _plan_sparse_conv3d(
    *,
    in_channels: Any,
    out_channels: Any,
    dtype: Any = "float32",
    cloud: Path | None = None,
    cloud_columns: int | None = None,
    voxel_size: Any = 0.05,
    kernel_size: Any = 3,
    stride: Any = 1,
    padding: Any = 1,
    submanifold: Any = False,
    target: Target,
) -> PlanAndInputs:
    """A plan that gives each core an equal share of a point cloud's live pairs."""
    if cloud:
        voxels = occupied_voxels(read_points(cloud, cloud_columns), voxel_size)
    else:
        voxels = simulated_scan()
    given = {"kernel_size": kernel_size, "padding": padding, "submanifold": submanifold}
    neighbours = tilery.sparse_map(**geometry_of(voxels, stride) | given)
    plan = tilery.plan_sparse_conv3d(
        neighbours, in_channels=in_channels, out_channels=out_channels, dtype=dtype, target=target
    )
    return plan, {"sparse_map": neighbours}


def _plan_feeds_repeat(
    *,
    rows: Any,
    row_elements: Any,
    output_size: Any,
    dtype: Any = "float32",
    repeats: Any = None,
    target: Target,
) -> PlanAndInputs:
    """A plan that gives each core an equal share of the output, whatever the repeats."""
    plan = tilery.plan_feeds_repeat(
        rows=rows, row_elements=row_elements, output_size=output_size, dtype=dtype, target=target
    )
    return plan, {"repeats": [repeats] if isinstance(repeats, int) else repeats}


OPERATORS = {
    "attention": Operator(_attention, tilery.plan_attention),
    "lut_matmul": Operator(_lut_matmul, tilery.plan_lut_matmul),
    "lut_linear": Operator(_lut_linear, tilery.plan_lut_linear),
    "sparse_conv3d": Operator(_sparse_conv3d, _plan_sparse_conv3d),
    "sparse_conv3d_pairs": Operator(_sparse_conv3d_pairs, tilery.plan_sparse_conv3d_pairs),
    "dispatch_layout": Operator(_dispatch_layout, tilery.plan_dispatch_layout),
    "feeds_repeat": Operator(_feeds_repeat, _plan_feeds_repeat),
}
