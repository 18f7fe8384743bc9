"""How long the vendor rule and the checker take. These have no ceiling to be a share of."""

import math
from functools import partial
from typing import Any

import tilery
from tilery import _core
from tilery._tools.bench.workload import Setup, Workload
from tilery._tools.operators import VENDORS

_CALLS = 1000  # In C++, to each call from Python.


def _set_up_tiling(op: str, problem: dict[str, Any], target: str) -> Setup:
    arguments = {"op": op, "problem": problem, "target": target, "repair": True}

    def error_of(made: dict[str, Any]) -> float:
        findings = tilery.ascend.check(op, problem, target, tilery.ascend.Record(**made))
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
        Workload(
            "ascend",
            f"tiling of {op}, in C++",
            partial(_set_up_tiling, op, rule.example, rule.chip),
        )
        for op, rule in VENDORS.items()
    ]
    return [*tilings, Workload("ascend", "check of 100,000 tiles, from a dict", _set_up_check)]
