"""Repeats into outputs that are not in cache."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._bench import workload as common
from tilery._bench.workload import Call, Peer, Setup, Workload


def _index_select(feeds: NDArray[Any], repeats: NDArray[Any], outs: list[Any], torch: Any) -> Call:
    rows, counts, total = torch.from_numpy(feeds), torch.from_numpy(repeats), int(repeats.sum())

    def call(out: Any) -> Any:
        sources = torch.repeat_interleave(counts, output_size=total)
        torch.index_select(rows, 0, sources, out=out[:total])
        out[total:].zero_()
        return out

    return common.in_turn([partial(call, torch.from_numpy(np.ones_like(out))) for out in outs])


def _set_up(rows: int, row_bytes: int, most_copies: int) -> Setup:
    rng = np.random.default_rng(0)
    feeds = common.random_floats(rng, (rows, row_bytes // 4), "float32")
    repeats = rng.integers(0, most_copies + 1, rows) if rows > 1 else np.array([most_copies])
    size = int(repeats.sum() * 1.05)
    arguments = {"feeds": feeds, "repeats": repeats, "output_size": size}
    expected = _core.reference("feeds_repeat", arguments, 1)
    outs = [np.ones_like(expected) for _ in range(common.copies_to_rotate(expected.nbytes))]
    repeat = partial(tilery.feeds_repeat, feeds, repeats, size)
    return Setup(
        call=common.in_turn([partial(repeat, out=out) for out in outs]),
        plan=tilery.plan_feeds_repeat(rows=rows, row_elements=feeds.shape[1], output_size=size),
        work={"write": expected.nbytes},
        error_of=lambda result: 0 if np.array_equal(result, expected) else math.inf,
        peers=[Peer("PyTorch index_select", "torch", partial(_index_select, feeds, repeats, outs))],
    )


def generated() -> list[Workload]:
    return [
        Workload("feeds_repeat", "2 KB rows, 0 to 16 copies", partial(_set_up, 4096, 2048, 16)),
        Workload("feeds_repeat", "64 B rows, 0 to 16 copies", partial(_set_up, 131072, 64, 16)),
        Workload(
            "feeds_repeat", "one 1 KB row, 100,000 copies", partial(_set_up, 1, 1024, 100_000)
        ),
    ]
