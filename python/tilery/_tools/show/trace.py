"""Reviews as Chrome trace events, which ui.perfetto.dev opens."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tilery._tools.show import words
from tilery._tools.show.escape import printable
from tilery._tools.show.review import Review


def make_trace(reviews: Sequence[Review]) -> dict[str, Any]:
    """A tile lasts as many microseconds as it has units of cost. Nothing here was timed."""
    events: list[dict[str, Any]] = []

    def name(kind: str, text: str, **ids: int) -> None:
        events.append({"ph": "M", "name": f"{kind}_name", "args": {"name": printable(text)}, **ids})

    for process, review in enumerate(reviews, 1):
        name("process", f"{review.label}: {words.title_of(review)} (modelled)", pid=process)
        axes = [printable(axis) for axis in review.plan["axes"]]
        clocks: dict[int, float] = defaultdict(float)
        for index, tile in enumerate(review.plan["tiles"]):
            core, length = tile["core"], max(tile["cost"], 0)
            if core not in clocks:
                name("thread", f"core {core}", pid=process, tid=core + 1)
            place = dict(zip(axes, words.spans_of(tile), strict=True))
            times = {"ts": clocks[core], "dur": length, "pid": process, "tid": core + 1}
            events.append(
                {"ph": "X", "cat": "modelled", "name": f"tile {index}", "args": place} | times
            )
            clocks[core] += length
    note = "modelled: one microsecond stands for one unit of the plan's cost; nothing was timed"
    return {"traceEvents": events, "otherData": {"timing": note}}
