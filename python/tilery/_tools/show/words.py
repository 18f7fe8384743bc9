"""What the terminal and the page say alike."""

from collections.abc import Sequence
from typing import Any

from tilery._tools.show.review import Review

_FIGURES = {
    "cores with work": "{busy_cores} of {cores}",
    "tiles": "{tiles:,}",
    "busiest core's load": "{busiest_load:,.0f}",
    "an even share": "{even_load:,.1f}",
    "busiest / even": "{imbalance:.2f}",
    "merge traffic (bytes)": "{merge_bytes:,}",
    "workspace (bytes)": "{workspace_bytes:,}",
}


def title_of(review: Review) -> str:
    return f"{review.plan['op']} on {review.plan['target']['name']}"


def figure_rows(reviews: Sequence[Review]) -> list[list[str]]:
    """A name, then a value for each review."""
    rows = [[name, *(form.format(**r.figures) for r in reviews)] for name, form in _FIGURES.items()]
    if any("kernel" in review.plan for review in reviews):
        rows.insert(0, ["kernel", *(review.plan.get("kernel", "") for review in reviews)])
    if any(review.plan.get("other_kernels") for review in reviews):
        others = (", ".join(review.plan.get("other_kernels", ())) for review in reviews)
        rows.insert(1, ["other kernels", *others])
    if any(review.record for review in reviews):
        launches = [
            f"{r.record.block_dim}, {r.record.tiling_key}" if r.record else "" for r in reviews
        ]
        rows.append(["block dim, key", *launches])
    return rows


LEDGER_HEADINGS = ("memory", ">used", ">size", "buffers (copies x bytes)")


def ledger_rows(review: Review) -> list[list[str]]:
    return [
        [
            line.memory.upper(),
            str(line.used),
            "" if line.size is None else str(line.size),
            line.items,
        ]
        for line in review.ledger
    ]


def spans_of(tile: dict[str, Any]) -> list[str]:
    return [f"{begin}:{end}" for begin, end in zip(tile["begin"], tile["end"], strict=True)]


def verdict_lines(review: Review) -> list[str]:
    lines = [f"{finding.kind}: {finding.message}" for finding in review.findings]
    lines = lines or ["No findings: the plan is sound."]
    lines += [f"advice: {advice}" for advice in review.advice]
    if (replay := review.replay) is None:
        return lines
    if replay["wrong"]:
        counts = f"{replay['wrong']:,} of {replay['elements']:,}"
        lines.append(f"replay: {counts} results are wrong; {replay['first_wrong']}")
    else:
        lines.append(f"replay: all {replay['elements']:,} results match the reference")
    if replay["stray_tiles"]:
        lines.append(f"replay: {replay['stray_tiles']:,} tiles reach outside the problem")
    return lines
