"""A plan in the terminal."""

from collections.abc import Sequence
from typing import Any

from rich.table import Table

from tilery._cli.output import new_table
from tilery._core import Finding

_MAX_TILES = 64


def describe_plan(plan: dict[str, Any]) -> list[Table | str]:
    loads = [0.0] * plan["cores"]
    for tile in plan["tiles"]:
        loads[tile["core"]] += tile["cost"]
    tiles = new_table(">core", *plan["axes"], ">cost")
    for tile in plan["tiles"][:_MAX_TILES]:
        spans = (f"{b}:{e}" for b, e in zip(tile["begin"], tile["end"], strict=True))
        tiles.add_row(str(tile["core"]), *spans, f"{tile['cost']:,.0f}")
    return [f"{plan['op']} on {plan['target']['name']}", tiles]


def describe_findings(findings: Sequence[Finding]) -> list[str]:
    return [repr(finding) for finding in findings] or ["No findings: the plan is sound."]
