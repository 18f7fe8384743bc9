"""From the problem of one of tilery's plans to the vendor's form of the same problem."""

from collections.abc import Callable
from typing import Any

from tilery._core import Error

Problem = dict[str, Any]


def _attention(own: Problem) -> Problem:
    if "window" in own or "kv_starts" in own or own["value_dim"] != own["head_dim"]:
        raise Error("attention: the vendor rule has no window, kv_starts or value_dim to compare")
    same = {
        key: own[key] for key in ("q_lens", "kv_lens", "q_heads", "kv_heads", "head_dim", "dtype")
    }
    return same | {"mask_type": {False: 0, "top_left": 1, True: 2}[own["causal"]]}


def _lut_matmul(own: Problem) -> Problem:
    m, n, k, bits = own["m"], own["n"], own["k"], own["bits"]
    group_n, group_k = own["group"]
    if max(group_n, group_k) > 0xFFFF:
        raise Error(f"lut_matmul: group is {own['group']}, but the vendor's holds at most 65535")
    tables = [-(-n // group_n), 16 * -(-k // group_k)]
    return {
        "x1": {"dtype": "int8", "shape": [m, k]},
        "x2": {"dtype": {1: "uint1", 2: "int2", 4: "int4"}[bits], "shape": [k, n]},
        "x2_table": {"dtype": "int8" if bits == 4 else "int4", "shape": tables},
        "x2_scale": {"dtype": "uint64", "shape": [n]},
        "group_size": group_n << 16 | group_k,
    }


def _sparse_conv3d(own: Problem) -> Problem:
    # The grid has no bearing on the split.
    shapes = {"indices_shape": [own["num_voxels"], 4], "out_spatial_shape": [1, 64, 64, 64]}
    return shapes | {"kernel_size": own["kernel_size"]}


def _feeds_repeat(own: Problem) -> Problem:
    return {
        "feeds_shape": [own["rows"], own["row_elements"]],
        "feeds_dtype": own["dtype"],
        "output_feeds_size": own["output_size"],
    }


# By our operator: the vendor's, and the conversion.
_FORMS: dict[str, tuple[str, Callable[[Problem], Problem]]] = {
    "attention": ("attention", _attention),
    "lut_matmul": ("lut_matmul", _lut_matmul),
    "sparse_conv3d_pairs": ("sparse_conv3d", _sparse_conv3d),
    "dispatch_layout": ("dispatch_layout", dict),
    "feeds_repeat": ("feeds_repeat", _feeds_repeat),
}

VENDOR_OPERATORS = [op for op, _ in _FORMS.values()]


def vendor_form(op: str, problem: Problem) -> tuple[str, Problem]:
    vendor_op, convert = _FORMS[op]
    return vendor_op, convert(problem)
