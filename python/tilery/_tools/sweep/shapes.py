"""For each operator: the sizes that a sweep varies, and the valid problem that they stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilery._tools.vendor_forms import vendor_form

Problem = dict[str, Any]


@dataclass(frozen=True)
class Shapes:
    ranges: dict[str, Sequence[int]]  # Ascending, so that smaller places are smaller problems.
    problem_of: Callable[..., Problem]


def _span(low: int, high: int, step: int = 1) -> range:
    return range(low, high + 1, step)


def _lut_matmul(m: int, n: int, k: int, bits: int, group_n: int, group_k: int) -> Problem:
    sizes = {"m": m, "n": n, "k": k, "bits": bits, "group": (group_n, group_k)}
    return vendor_form("lut_matmul", sizes)[1]


def _sparse_conv3d(num_voxels: int, kernel_d: int, kernel_h: int, kernel_w: int) -> Problem:
    sizes = {"num_voxels": num_voxels, "kernel_size": [kernel_d, kernel_h, kernel_w]}
    return vendor_form("sparse_conv3d_pairs", sizes)[1]


def _dispatch_layout(
    num_tokens: int, num_topk: int, num_ranks: int, experts_per_rank: int
) -> Problem:
    sizes = {"num_tokens": num_tokens, "num_topk": num_topk, "num_ranks": num_ranks}
    return sizes | {"num_experts": num_ranks * experts_per_rank}


def _feeds_repeat(**sizes: int) -> Problem:
    return vendor_form("feeds_repeat", {**sizes, "dtype": "float16"})[1]


SHAPES = {
    "attention": Shapes(
        {
            "batch": _span(1, 16),
            "q_heads": _span(1, 128),
            "q_seqlen": _span(1, 4096),
            "kv_seqlen": _span(1, 32768),
            "mask_type": _span(0, 2),
        },
        dict,
    ),
    "lut_matmul": Shapes(
        {
            "m": _span(1, 4096),
            "n": _span(8, 16384, 8),
            "k": _span(1, 16384),
            "bits": (1, 2, 4),
            "group_n": _span(32, 512, 32),
            "group_k": _span(32, 256, 32),
        },
        _lut_matmul,
    ),
    "sparse_conv3d": Shapes(
        {"num_voxels": _span(1, 1 << 20)} | {f"kernel_{axis}": _span(1, 9) for axis in "dhw"},
        _sparse_conv3d,
    ),
    "dispatch_layout": Shapes(
        {
            "num_tokens": _span(1, 1 << 17),
            "num_topk": _span(1, 16),
            "num_ranks": _span(1, 96),
            "experts_per_rank": _span(1, 4),
        },
        _dispatch_layout,
    ),
    "feeds_repeat": Shapes(
        {
            "rows": _span(1, 1 << 15),
            "row_elements": _span(1, 1 << 17),
            "output_size": _span(0, 1 << 20),
        },
        _feeds_repeat,
    ),
    # The user's own operator: its sizes are whatever ranges they give.
    "custom": Shapes({}, dict),
}
