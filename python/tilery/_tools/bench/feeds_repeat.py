"""Repeats into outputs that are not in cache."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._tools.bench import workload as common
from tilery._tools.bench.workload import Call, Peer, Setup, Workload


def _index_select(feeds: NDArray[Any], repeats: NDArray[Any], outs: list[Any], torch: Any) -> Call:
    rows, counts, total = torch.from_numpy(feeds), torch.from_numpy(repeats), int(repeats.sum())

    def call(out: Any) -> Any:
        sources = torch.repeat_interleave(counts, output_size=total)
        torch.index_select(rows, 0, sources, out=out[:total])
        out[total:].zero_()
        return out

    return common.in_turn([partial(call, torch.from_numpy(np.ones_like(out))) for out in outs])


def _interleave_and_pad(feeds: NDArray[Any], repeats: NDArray[Any], size: int, torch: Any) -> Call:
    rows, counts, total = torch.from_numpy(feeds), torch.from_numpy(repeats), int(repeats.sum())
    pad = partial(torch.nn.functional.pad, pad=(0, 0, 0, size - total))
    return lambda: pad(rows.repeat_interleave(counts, 0, output_size=total))


def _set_up(
    rows: int, row_bytes: int, most_copies: int, *, into_out: bool, padding: float = 0.05
) -> Setup:
    rng = np.random.default_rng(0)
    feeds = common.random_floats(rng, (rows, row_bytes // 4), "float32")
    repeats = rng.integers(0, most_copies + 1, rows) if rows > 1 else np.array([most_copies])
    size = int(repeats.sum() * (1 + padding))
    arguments = {"feeds": feeds, "repeats": repeats, "output_size": size}
    expected = _core.reference("feeds_repeat", arguments, 1)
    call: Call = (repeat := partial(tilery.feeds_repeat, feeds, repeats, size))
    if into_out:
        outs = [np.ones_like(expected) for _ in range(common.copies_to_rotate(expected.nbytes))]
        call = common.in_turn([partial(repeat, out=out) for out in outs])
        peer = Peer("PyTorch index_select", "torch", partial(_index_select, feeds, repeats, outs))
    elif padding:
        peer = Peer(
            "PyTorch repeat_interleave and pad",
            "torch",
            partial(_interleave_and_pad, feeds, repeats, size),
        )
    else:
        peer = Peer("numpy.repeat", "numpy", lambda _: partial(np.repeat, feeds, repeats, 0))
    return Setup(
        call=call,
        plan=tilery.plan_feeds_repeat(rows=rows, row_elements=feeds.shape[1], output_size=size),
        work={"write" if into_out else "bytes": expected.nbytes},
        error_of=lambda result: 0 if np.array_equal(result, expected) else math.inf,
        peers=[peer],
    )


def generated() -> list[Workload]:
    into_out = partial(_set_up, into_out=True)
    allocating = partial(_set_up, into_out=False)
    unpadded = partial(allocating, padding=0)
    set_ups = {
        "2 KB rows, 0 to 16 copies": partial(into_out, 4096, 2048, 16),
        "64 B rows, 0 to 16 copies": partial(into_out, 131072, 64, 16),
        "one 1 KB row, 100,000 copies": partial(into_out, 1, 1024, 100_000),
        "2 KB rows, allocating": partial(allocating, 4096, 2048, 16),
        "4 B rows, allocating": partial(unpadded, 1 << 20, 4, 16),
        "64 B rows, 256 KB in all, allocating": partial(unpadded, 512, 64, 16),
        "2 KB rows, 512 KB in all, allocating": partial(unpadded, 32, 2048, 16),
        "2 KB rows, 4 MB in all, allocating": partial(unpadded, 256, 2048, 16),
    }
    return [
        Workload("feeds_repeat", name, set_up, "allocating" not in name)
        for name, set_up in set_ups.items()
    ]
