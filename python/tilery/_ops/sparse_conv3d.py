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
    """Finds which voxel feeds which output through which tap.

    A tap is one position in the kernel. On each axis, input `i` feeds output `o` through tap `t` if
    `o * stride = i + padding - t * dilation`. Each size takes one integer for all axes, or one for
    each.

    Args:
        indices: int32 `[N, 4]`, rows of `(batch, d, h, w)` in any order. For a 2-D grid it is
            `[N, 3]`, and `spatial_shape` has two sizes.
        spatial_shape: The grid's `(D, H, W)`.
        kernel_size: The taps along each axis.
        stride: The step between outputs, as in a dense convolution.
        padding: The empty cells on each side of the grid.
        dilation: The step between taps.
        submanifold: The outputs are the inputs, in their order. The kernel is centred, and
            `padding` is ignored. Otherwise outputs ascend by `(batch, d, h, w)`.
        transposed: Input `i` feeds output `i * stride - padding + t * dilation`.
        output_padding: Added to the shape of a transposed map.
        allow_duplicates: Rows may share a voxel, and are then paired as spconv pairs them.

    Returns:
        The map, on the device of `indices`. It can serve many layers.

    Raises:
        Error: If a voxel is negative, outside the grid or given twice. Also if a submanifold map
            has an even kernel size, or a stride other than 1.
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
    """Convolves the features of a map's voxels. Sums are taken in float32, in a fixed order.

    Under `torch.autocast`, the weight and the bias are converted to the dtype of the features.

    Args:
        features: `[N, Cin]`, in float32, float16 or bfloat16.
        weight: `[Cout, kD, kH, kW, Cin]`, of the same dtype. With a 2-D map it has no `kD`.
        sparse_map: From `sparse_map`, for these N voxels.
        bias: `[Cout]`, of the same dtype.
        relu: Apply a ReLU after the bias.
        plan: From `plan_sparse_conv3d`, for the same problem. By default the call plans for itself.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[outputs, Cout]`, with a row for each of `sparse_map.out_indices`.

    Raises:
        Error: If dtypes differ, or a shape does not fit the map's voxels and kernel.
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
    """Computes the gradient of a convolution's weight. Autograd calls it by itself.

    Args:
        features: `[N, Cin]`, in float32, float16 or bfloat16.
        grad_out: `[outputs, Cout]`, the gradient of the convolution's result, of the same dtype.
        sparse_map: The convolution's map.
        return_bias: Also return the gradient of the bias.
        plan: From `plan_sparse_conv3d_weight_grad`, for the same problem. By default the call plans
            for itself.
        out: Where to write the result, or both results.

    Returns:
        `[Cout, kD, kH, kW, Cin]`, with no `kD` for a 2-D map. With `return_bias`, a pair of that
            and `[Cout]`. Both have the dtype of the features.

    Raises:
        Error: If dtypes differ, or the rows are not as many as the map's voxels.
    """
    return call("sparse_conv3d_weight_grad", _core.run, locals(), (features, grad_out))


def sparse_max_pool(
    features: ArrayT, sparse_map: _core.SparseMap, *, out: ArrayT | None = None
) -> ArrayT:
    """Takes each output's largest input, channel by channel.

    Args:
        features: `[N, C]`, in float32, float16 or bfloat16.
        sparse_map: From `sparse_map`, for these N voxels.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[outputs, C]`, of the same dtype. An output with no input is `-inf`.

    Raises:
        Error: If the dtype is another, or the rows are not as many as the map's inputs.
    """
    result: ArrayT = call("sparse_max_pool", run_unplanned, locals(), (features,))
    return result


def sparse_avg_pool(
    features: ArrayT, sparse_map: _core.SparseMap, *, out: ArrayT | None = None
) -> ArrayT:
    """Takes the mean of each output's inputs, channel by channel. Empty cells do not count.

    Args:
        features: `[N, C]`, in float32, float16 or bfloat16.
        sparse_map: From `sparse_map`, for these N voxels.
        out: Where to write the result. It may not overlap an input.

    Returns:
        `[outputs, C]`, of the same dtype. An output with no input is 0.

    Raises:
        Error: If the dtype is another, or the rows are not as many as the map's inputs.
    """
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
    """What `voxelize` returns. Its V voxels are in the order in which the points first meet them.

    Attributes:
        features: float32 `[V, C]`, or `[V, max_points, C]` with `reduce="none"`.
        indices: int32 `[V, 4]`, rows of `(0, z, y, x)`, as `sparse_map` takes them.
        counts: int32 `[V]`, how many points went into each voxel.
        point_voxels: int32 `[N]`, each point's voxel, or -1 if it was dropped.
        spatial_shape: The grid's size, as `(z, y, x)`.
        dropped: How many points were dropped.
    """

    features: Any
    indices: Any
    counts: Any
    point_voxels: Any
    spatial_shape: tuple[int, int, int]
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
    """Gathers points into voxels, on the CPU.

    A point outside the grid, or with a value that is not finite, is dropped and counted.

    Args:
        points: float32 or float64 `[N, C]`, with x, y and z first.
        voxel_size: One number, or `(x, y, z)`.
        bounds: The lowest x, y and z, and then the highest.
        reduce: How a voxel's points become its features. `"none"` lists them, followed by zeros.
        max_points: Only so many of a voxel's first points count. `reduce="none"` needs it.
        max_voxels: The points of any later voxel are dropped.

    Returns:
        The voxels, with their features and the grid's shape.

    Raises:
        Error: If `points` has another shape or dtype, or is on a GPU. Also if a voxel's size is not
            positive, or the bounds hold no voxel.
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
    """Plans `sparse_conv3d`. Each core gets an equal share of the map's pairs.

    Args:
        sparse_map: The map that the call will use.
        in_channels: Cin, the columns of the features.
        out_channels: Cout, the columns of the result.
        dtype: float32, float16 or bfloat16.
        target: `"host"`, `"cuda"`, a chip's name, an `.ini` or `.json` file, or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    return make_plan("sparse_conv3d", locals())


def plan_sparse_conv3d_weight_grad(
    sparse_map: _core.SparseMap,
    *,
    in_channels: int,
    out_channels: int,
    dtype: DType = "float32",
    target: Target = "host",
) -> _core.Plan:
    """Plans `sparse_conv3d_weight_grad`.

    Args:
        sparse_map: The map that the call will use.
        in_channels: Cin, the columns of the features.
        out_channels: Cout, the columns of `grad_out`.
        dtype: float32, float16 or bfloat16.
        target: A CPU or a GPU, as `"host"`, `"cuda"`, a name, a `.json` file or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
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
    """Finds the output of each voxel and tap, as Ascend's SparseConv3d does. It runs on the CPU.

    Voxel `n` and tap `t` own slot `n * taps + t`. A slot that feeds no output holds -1.

    Args:
        indices: int32 `[N, 4]`, rows of `(batch, d, h, w)`.
        kernel_size: The taps along each axis, as one integer or three.
        out_spatial_shape: `(B, D, H, W)`, after which a fifth entry is ignored. With `(D, H, W)`, B
            comes from the voxels.
        stride: One integer or three.
        padding: One integer or three.
        plan: From `plan_sparse_conv3d_pairs`, for the same problem. By default the call plans for
            itself.
        out: Where to write the two results.

    Returns:
        flat: int32 `[N * taps]`, each slot's output as `((batch * D + d) * H + h) * W + w`.
        coordinates: int32 `[N * taps, 4]`, the same output as `(batch, d, h, w)`.

    Raises:
        Error: If a voxel or a size is invalid, or the output grid has more than `2**31` cells.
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
    """Plans `sparse_conv3d_pairs`, whatever the stride, padding and grid.

    Args:
        num_voxels: N, the rows of `indices`.
        kernel_size: The taps along each axis, as one integer or three.
        target: A CPU or an Ascend chip, as `"host"`, a name, a file or a dict.

    Raises:
        Error: If a size is invalid, or the target is unknown or cannot take the problem.
    """
    return make_plan("sparse_conv3d_pairs", locals())
