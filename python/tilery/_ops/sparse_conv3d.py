from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tilery import _core
from tilery._ops._arrays import is_autocast
from tilery._ops._calls import call, run_unplanned
from tilery._ops._plans import make_plan
from tilery._ops._types import Array, ArrayT, DType, Floats, IntegerRows, Size3, Target


def sparse_map(
    indices: IntegerRows,
    spatial_shape: Size3,
    kernel_size: Size3,
    *,
    stride: Size3 = 1,
    padding: Size3 = 0,
    dilation: Size3 = 1,
    submanifold: bool = False,
    transposed: bool = False,
    output_padding: Size3 = 0,
    allow_duplicates: bool = False,
) -> _core.SparseMap:
    """Finds which voxel feeds which output through which tap. One map serves many layers.

    Args:
        indices: int32 [N, 4], rows of (batch, d, h, w), in any order.
            Or [N, 3] for a 2-D grid, whose sizes then take one int or two.
        spatial_shape: the grid's (D, H, W). This and the other sizes take one int or three.
        submanifold: the outputs are the inputs, in their order; the kernel is centred and
            padding is ignored. Otherwise outputs ascend by (batch, d, h, w).
        transposed: input i feeds output i * stride - padding + tap * dilation.
        output_padding: added to the shape of a transposed map.
        allow_duplicates: rows may share a voxel, and are then paired as spconv pairs them.
    """
    neighbours: _core.SparseMap = call("sparse_map", run_unplanned, locals())
    return neighbours


def _in_dtype_of(features: Any, parameter: Any) -> Any:
    return parameter.to(features.dtype) if hasattr(parameter, "to") else parameter


def sparse_conv3d(
    features: ArrayT,
    weight: Array,
    sparse_map: _core.SparseMap,
    bias: Array | None = None,
    *,
    relu: bool = False,
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Convolves [N, Cin] with [Cout, kD, kH, kW, Cin]. Returns [outputs, Cout].

    All are float32, float16 or bfloat16 alike. Sums are in float32, in a fixed order.
    With a 2-D map, the weight is [Cout, kH, kW, Cin].
    """
    if is_autocast(features):
        weight, bias = _in_dtype_of(features, weight), _in_dtype_of(features, bias)
    result: ArrayT = call("sparse_conv3d", _core.run, locals(), (features, weight, bias))
    return result


def sparse_conv3d_weight_grad(
    features: Array,
    grad_out: Array,
    sparse_map: _core.SparseMap,
    *,
    return_bias: bool = False,
    plan: _core.Plan | None = None,
    out: Array | tuple[Array, Array] | None = None,
) -> Any:
    """The gradient of a convolution's weight. Autograd calls it by itself.

    Args:
        features: [N, Cin], of float32, float16 or bfloat16.
        grad_out: [outputs, Cout], of the same dtype.
        return_bias: also return the gradient of the bias, [Cout].

    Returns:
        [Cout, kD, kH, kW, Cin], or [Cout, kH, kW, Cin] with a 2-D map.

    Raises:
        Error: if the rows are not as many as the map's voxels.
    """
    return call("sparse_conv3d_weight_grad", _core.run, locals(), (features, grad_out))


def sparse_max_pool(
    features: ArrayT, sparse_map: _core.SparseMap, *, out: ArrayT | None = None
) -> ArrayT:
    """Each output's largest input, channel by channel: [N, C] to [outputs, C]."""
    result: ArrayT = call("sparse_max_pool", run_unplanned, locals(), (features,))
    return result


def sparse_avg_pool(
    features: ArrayT, sparse_map: _core.SparseMap, *, out: ArrayT | None = None
) -> ArrayT:
    """The mean of each output's inputs, channel by channel: [N, C] to [outputs, C]."""
    result: ArrayT = call("sparse_avg_pool", run_unplanned, locals(), (features,))
    return result


def pool_grad(grad_out: Any, sparse_map: _core.SparseMap, features: Any) -> Any:
    """That of a max pool of these features or, with None, that of an average pool."""
    return call("sparse_pool_grad", run_unplanned, locals(), (grad_out,))


def dense(features: Any, indices: Any, extent: Sequence[int], channels_first: bool) -> Any:
    """The rows in a grid of zeros. `extent` is the batch's size, and then the grid's."""
    return call("dense", run_unplanned, locals(), (features,))


def dense_grad(grad_out: Any, indices: Any, channels_first: bool) -> Any:
    return call("dense_grad", run_unplanned, locals(), (grad_out,))


@dataclass(frozen=True)
class Voxels:
    """What `voxelize` returns. Voxels are in the order in which the points first meet them."""

    features: Any  # float32 [V, C], or [V, max_points, C].
    indices: Any  # int32 [V, 4]: (0, z, y, x), as sparse_map takes them.
    counts: Any  # int32 [V]: the points that went into each.
    point_voxels: Any  # int32 [N]: each point's row, or -1 if it was dropped.
    spatial_shape: tuple[int, int, int]  # (z, y, x)
    dropped: int


def _run_voxelize(op: str, arguments: dict[str, Any]) -> tuple[Any, ...]:
    arrays, spatial_shape, dropped = _core.voxelize(arguments)
    return *arrays, spatial_shape, dropped


def voxelize(
    points: Array,
    voxel_size: Floats,
    bounds: Floats,
    *,
    reduce: Literal["mean", "sum", "first", "none"] = "mean",
    max_points: int | None = None,
    max_voxels: int | None = None,
) -> Voxels:
    """Gathers points into voxels. Those outside the grid, or not finite, are dropped and counted.

    Args:
        points: float32 or float64 [N, C], with x, y and z first.
        voxel_size: one number, or (x, y, z).
        bounds: the lowest x, y, z and then the highest.
        reduce: how a voxel's points become its features. "none" lists them, followed by zeros.
        max_points: only so many of a voxel's first points count.
        max_voxels: the points of any later voxel are dropped.
    """
    return voxels_of(locals())


def voxels_of(arguments: dict[str, Any]) -> Voxels:
    """With "any_features" among them, only a point's position must be finite.

    With "axes", the position is that many columns, from 1 to 4, and not three.
    """
    return Voxels(*call("voxelize", _run_voxelize, arguments, (arguments["points"],)))


def plan_sparse_conv3d(
    sparse_map: _core.SparseMap,
    *,
    in_channels: int,
    out_channels: int,
    dtype: DType = "float32",
    target: Target = "host",
) -> _core.Plan:
    """A plan that gives each core an equal share of the map's live pairs."""
    return make_plan("sparse_conv3d", locals())


def plan_sparse_conv3d_weight_grad(
    sparse_map: _core.SparseMap,
    *,
    in_channels: int,
    out_channels: int,
    dtype: DType = "float32",
    target: Target = "host",
) -> _core.Plan:
    """A plan for `sparse_conv3d_weight_grad`, on a CPU or a GPU."""
    return make_plan("sparse_conv3d_weight_grad", locals())


def sparse_conv3d_pairs(
    indices: IntegerRows,
    kernel_size: Size3,
    out_spatial_shape: Sequence[int],
    stride: Size3,
    padding: Size3,
    *,
    plan: _core.Plan | None = None,
    out: tuple[Array, Array] | None = None,
) -> tuple[Any, Any]:
    """The index stage as Ascend's SparseConv3d gives it: a slot for each voxel and tap.

    Args:
        indices: int32 [N, 4], rows of (batch, d, h, w).
        out_spatial_shape: (B, D, H, W), after which a fifth entry is ignored; or (D, H, W).

    Returns:
        int32 [N * taps], each slot's flat output index, and int32 [N * taps, 4], its
        coordinates. Slots that feed no output hold -1.
    """
    arguments = {
        "indices": indices,
        "kernel_size": kernel_size,
        "out_spatial_shape": out_spatial_shape,
        "stride": stride,
        "padding": padding,
        "plan": plan,
        "out": out,
    }
    pairs: tuple[Any, Any] = call("sparse_conv3d_pairs", _core.run, arguments)
    return pairs


def plan_sparse_conv3d_pairs(
    *, num_voxels: int, kernel_size: Size3, target: Target = "host"
) -> _core.Plan:
    """A plan for `sparse_conv3d_pairs`, whatever the stride, padding and grid."""
    return make_plan("sparse_conv3d_pairs", locals())
