from collections.abc import Sequence
from typing import Any, cast

from tilery import _core
from tilery._arrays import forward_only
from tilery._plans import make_plan
from tilery._types import Array, ArrayT, DType, IntegerRows, Size3, Target


def sparse_map(
    indices: IntegerRows,
    spatial_shape: Size3,
    kernel_size: Size3,
    *,
    stride: Size3 = 1,
    padding: Size3 = 0,
    dilation: Size3 = 1,
    submanifold: bool = False,
) -> _core.SparseMap:
    """Finds which voxel feeds which output through which tap. One map serves many layers.

    Args:
        indices: int32 [N, 4], rows of (batch, d, h, w), in any order and none twice.
        spatial_shape: the grid's (D, H, W). This and the other sizes take one int or three.
        submanifold: the outputs are the inputs, in their order; the kernel is centred and
            padding is ignored. Otherwise outputs ascend by (batch, d, h, w).
    """
    return _core.sparse_map(locals())


def sparse_conv3d(
    features: ArrayT,
    weight: Array,
    sparse_map: _core.SparseMap,
    bias: Array | None = None,
    *,
    plan: _core.Plan | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Convolves [N, Cin] with [Cout, kD, kH, kW, Cin]. Returns [outputs, Cout].

    All are float32, float16 or bfloat16 alike. Sums are in float32, in a fixed order.
    """
    result = _core.run("sparse_conv3d", locals())
    return cast("ArrayT", forward_only("sparse_conv3d", result, features, weight, bias))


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
    return cast("tuple[Any, Any]", _core.run("sparse_conv3d_pairs", locals()))


def plan_sparse_conv3d_pairs(
    *, num_voxels: int, kernel_size: Size3, target: Target = "host"
) -> _core.Plan:
    """A plan for `sparse_conv3d_pairs`, whatever the stride, padding and grid."""
    return make_plan("sparse_conv3d_pairs", locals())
