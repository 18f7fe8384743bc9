"""A plan's tiles as SVG, coloured by core."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilery._tools.show import words
from tilery._tools.show.escape import as_html

Tile = dict[str, Any]

_MAX_TILES = 20_000
_MAX_PANELS = 24
_WIDTH = 600


def colour_of(core: int) -> str:
    """Steps of the golden angle keep neighbours apart, however many there are."""
    return f"hsl({core * 137.508 % 360:.0f} 60% {(62, 74, 52)[core % 3]}%)"


def _rectangle(place: Sequence[float], core: int, tip: str) -> str:
    x, y, width, height = place
    label = ""
    if width >= 8 * len(str(core)) + 2 and height >= 11:
        label = f'<text x="{x + width / 2:.1f}" y="{y + height / 2 + 4:.1f}">{core}</text>'
    return (
        f'<g><title>{as_html(tip)}</title><rect class="tile" x="{x:.2f}" y="{y:.2f}" '
        f'width="{width:.2f}" height="{height:.2f}" fill="{colour_of(core)}"/>{label}</g>'
    )


def _extent(plan: dict[str, Any], tiles: Sequence[Tile]) -> list[int]:
    """The problem's lengths where the plan states them, so that a gap at the edge shows."""
    reach = [max(tile["end"][axis] for tile in tiles) for axis in range(len(plan["axes"]))]
    stated = plan.get("extent", [1] * len(reach))
    if plan["op"] == "attention":
        problem, request = plan["problem"], tiles[0]["begin"][0]
        lengths = (np.ravel(problem[key]) for key in ("q_lens", "kv_lens"))
        stated = [
            1,
            problem["q_heads"],
            *(int(n[request]) if 0 <= request < len(n) else 1 for n in lengths),
        ]
    return [max(a, b, 1) for a, b in zip(reach, stated, strict=True)]


def _choose_axes(plan: dict[str, Any], tiles: Sequence[Tile], extent: list[int]) -> tuple[int, int]:
    """Down and across. Tiles that differ only on other axes are drawn side by side."""
    if plan["op"] == "attention":
        return 1, 2 if extent[2] > 16 else 3
    cuts = [len({tile["begin"][axis] for tile in tiles}) for axis in range(len(extent))]
    chosen = sorted(sorted(range(len(extent)), key=lambda axis: -cuts[axis])[:2])
    only_first_is_cut = cuts[chosen[-1]] == 1
    return (chosen[-1], chosen[0]) if only_first_is_cut else (chosen[0], chosen[-1])


def _panel(plan: dict[str, Any], tiles: Sequence[Tile], caption: str, height: int) -> str:
    axes, extent = plan["axes"], _extent(plan, tiles)
    down, across = _choose_axes(plan, tiles, extent)
    stacks = defaultdict(list)
    for tile in tiles:
        begin, end = tile["begin"], tile["end"]
        rows = (0, extent[down]) if down == across else (begin[down], end[down])
        stacks[begin[across], end[across], rows[0], rows[1]].append(tile)

    shapes = []
    for (left, right, top, bottom), stack in stacks.items():
        width = max(right - left, 0) / extent[across] * _WIDTH / len(stack)
        for i, tile in enumerate(sorted(stack, key=lambda tile: tile["begin"])):
            x = left / extent[across] * _WIDTH + i * width
            y, tall = (rows / extent[down] * height for rows in (top, max(bottom - top, 0)))
            spans = ", ".join(map(" ".join, zip(axes, words.spans_of(tile), strict=True)))
            shapes.append(
                _rectangle((x, y, width, tall), tile["core"], f"core {tile['core']}: {spans}")
            )
    caption += f"across: {axes[across]} 0:{extent[across]}"
    caption += f"; down: {axes[down]} 0:{extent[down]}" if down != across else ""
    return (
        f"<figure><figcaption>{as_html(caption)}</figcaption>"
        f'<svg class="work" viewBox="0 0 {_WIDTH} {height}">{"".join(shapes)}</svg></figure>'
    )


def _request_of(plan: dict[str, Any], tile: Tile) -> str:
    problem, request = plan["problem"], tile["begin"][0]
    is_prefix = problem.get("shared_prefix") and request == np.size(problem["q_lens"])
    return "the shared prefix; " if is_prefix else f"request {request}; "


def draw_work(plan: dict[str, Any]) -> Iterator[str]:
    """One picture or, for attention, one for each request."""
    tiles = plan["tiles"][:_MAX_TILES]
    panels = defaultdict(list)
    for tile in tiles:
        panels[_request_of(plan, tile) if plan["op"] == "attention" else ""].append(tile)
    drawn = list(panels.items())[:_MAX_PANELS]
    for caption, own in drawn:
        yield _panel(plan, own, caption, 280 if len(panels) == 1 else 112)
    if left_out := len(plan["tiles"]) - sum(len(own) for _, own in drawn):
        yield f"<p>{left_out:,} more tiles are not drawn.</p>"


def draw_loads(loads: Sequence[float], highest: float) -> str:
    """`highest` fills the chart's height, so that two charts can share a scale."""
    height, scale = 120, 116 / (highest or 1)
    width = _WIDTH / max(len(loads), 1)
    bars = [
        _rectangle((core * width, height - tall, width, tall), core, f"core {core}: {load:,.0f}")
        for core, load in enumerate(loads)
        if (tall := max(load, 0) * scale)
    ]
    even = height - sum(loads) / max(len(loads), 1) * scale
    line = f'<line x1="0" x2="{_WIDTH}" y1="{even:.1f}" y2="{even:.1f}"/>'
    return (
        "<figure><figcaption>The dashed line is an even share.</figcaption>"
        f'<svg class="loads" viewBox="0 0 {_WIDTH} {height}">{"".join(bars)}{line}</svg></figure>'
    )
