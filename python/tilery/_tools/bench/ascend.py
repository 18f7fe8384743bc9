"""How long the vendor rule and the checker take. These have no ceiling to be a share of."""

import math
from functools import partial
from typing import Any

import tilery
from tilery import _core
from tilery._tools.bench.workload import Setup, Workload
from tilery._tools.vendor_forms import vendor_form

_CALLS = 1000  # In C++, to each call from Python.
_LENGTHS = {"q_lens": [2048] + [1] * 15, "kv_lens": [2048, *range(1024, 8193, 512)]}
_MATMUL = {"m": 3072, "n": 4096, "k": 2048, "bits": 4, "group": (256, 128)}
_PROBLEMS: dict[str, dict[str, Any]] = {
    "attention": {"q_heads": 32, "kv_heads": 8, "mask_type": 2, **_LENGTHS},
    "lut_matmul": vendor_form("lut_matmul", _MATMUL)[1],
    "sparse_conv3d": {
        "indices_shape": [100_000, 4],
        "kernel_size": [3, 3, 3],
        "out_spatial_shape": [1, 21, 720, 720],
    },
    "dispatch_layout": {"num_tokens": 4096, "num_topk": 8, "num_experts": 256, "num_ranks": 32},
    "feeds_repeat": {"feeds_shape": [100, 7168], "output_feeds_size": 4096},
}


def _set_up_tiling(op: str) -> Setup:
    target = "MC62CM12AA" if op == "lut_matmul" else "Ascend950PR_9589"
    arguments = {"op": op, "problem": _PROBLEMS[op], "target": target, "repair": True}

    def error_of(made: dict[str, Any]) -> float:
        findings = tilery.ascend.check(op, _PROBLEMS[op], target, tilery.ascend.Record(**made))
        return math.inf if findings else 0

    call = partial(_core.ascend_tiling, arguments, _CALLS)
    return Setup(call, None, {"tilings": 1}, error_of, repeats=_CALLS)


def _set_up_check() -> Setup:
    """Bricks, whose joints do not line up, in shuffled order; and one missing, to be found."""
    rows, columns = 400, 250
    tiles = []
    for i in range(rows * columns):
        row, column = divmod(i * 7919 % (rows * columns), columns)
        left, right = (
            min(max(64 * c + row % 5, 0), 64 * columns) if c else 0 for c in (column, column + 1)
        )
        tiles.append({"core": row % 32, "begin": [16 * row, left], "end": [16 * row + 16, right]})
    plan = {"op": "custom", "target": "Ascend950PR_9589", "extent": [16 * rows, 64 * columns]}
    return Setup(
        call=partial(tilery.check, plan | {"tiles": tiles[1:]}),
        plan=None,
        work={"tiles": len(tiles)},
        error_of=lambda findings: 0 if [f.kind for f in findings] == ["gap"] else math.inf,
    )


def generated() -> list[Workload]:
    tilings = [
        Workload("ascend", f"tiling of {op}, in C++", partial(_set_up_tiling, op))
        for op in _PROBLEMS
    ]
    return [*tilings, Workload("ascend", "check of 100,000 tiles, from a dict", _set_up_check)]
