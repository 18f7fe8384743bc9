"""Neural network operators, with tilings that can be planned, proved and run.

Operators take NumPy arrays or PyTorch tensors without copying, and return the same kind.
"""

try:
    from tilery import _core  # noqa: F401
except ImportError as error:
    if "libgomp" not in str(error):
        raise
    raise ImportError(
        "tilery needs GNU's OpenMP runtime, libgomp.so.1. Install it with `apt install libgomp1`, "
        "`dnf install libgomp` or `conda install libgomp`."
    ) from error

from tilery import ascend
from tilery._core import Error, Finding, LutWeights, Plan, SparseMap, check_gpu_inputs, gpu_count
from tilery._core import version as __version__
from tilery._ops._plans import check, get_num_threads, set_num_threads
from tilery._ops.attention import append_kv, attention, merge_attention, plan_attention
from tilery._ops.dispatch_layout import dispatch_layout, plan_dispatch_layout
from tilery._ops.feeds_repeat import (
    feeds_repeat,
    feeds_repeat_grad,
    plan_feeds_repeat,
    plan_feeds_repeat_grad,
)
from tilery._ops.lut_matmul import (
    lut_from_arrays,
    lut_from_gguf,
    lut_linear,
    lut_matmul,
    lut_pack,
    lut_quantize,
    plan_lut_linear,
    plan_lut_matmul,
)
from tilery._ops.lut_moe import lut_grouped_linear, lut_moe, plan_lut_grouped_linear, plan_lut_moe
from tilery._ops.routing import DispatchSlots, combine, dispatch_slots, permute
from tilery._ops.sparse_conv3d import (
    Voxels,
    plan_sparse_conv3d,
    plan_sparse_conv3d_pairs,
    plan_sparse_conv3d_weight_grad,
    sparse_avg_pool,
    sparse_conv3d,
    sparse_conv3d_pairs,
    sparse_conv3d_weight_grad,
    sparse_map,
    sparse_max_pool,
    voxelize,
)

__all__ = [
    "DispatchSlots",
    "Error",
    "Finding",
    "LutWeights",
    "Plan",
    "SparseMap",
    "Voxels",
    "__version__",
    "append_kv",
    "ascend",
    "attention",
    "check",
    "check_gpu_inputs",
    "combine",
    "dispatch_layout",
    "dispatch_slots",
    "feeds_repeat",
    "feeds_repeat_grad",
    "get_num_threads",
    "gpu_count",
    "lut_from_arrays",
    "lut_from_gguf",
    "lut_grouped_linear",
    "lut_linear",
    "lut_matmul",
    "lut_moe",
    "lut_pack",
    "lut_quantize",
    "merge_attention",
    "permute",
    "plan_attention",
    "plan_dispatch_layout",
    "plan_feeds_repeat",
    "plan_feeds_repeat_grad",
    "plan_lut_grouped_linear",
    "plan_lut_linear",
    "plan_lut_matmul",
    "plan_lut_moe",
    "plan_sparse_conv3d",
    "plan_sparse_conv3d_pairs",
    "plan_sparse_conv3d_weight_grad",
    "set_num_threads",
    "sparse_avg_pool",
    "sparse_conv3d",
    "sparse_conv3d_pairs",
    "sparse_conv3d_weight_grad",
    "sparse_map",
    "sparse_max_pool",
    "voxelize",
]
