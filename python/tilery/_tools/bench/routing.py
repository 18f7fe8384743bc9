"""permute and combine, on rows far larger than any cache."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery._ops._arrays import to_torch
from tilery._tools.bench import workload as common
from tilery._tools.bench.workload import Call, Peer, Setup

TOKENS, HIDDEN, EXPERTS, TOP_K = 4096, 7168, 256, 8
_STEP = 61  # Every how many rows are compared.


def uniform_routing(tokens: int, top_k: int, experts: int) -> NDArray[np.int64]:
    scores = np.random.default_rng(0).random((tokens, experts), np.float32)
    return np.ascontiguousarray(np.argpartition(scores, top_k - 1, axis=1)[:, :top_k])


def _operands() -> tuple[tilery.DispatchSlots, NDArray[Any], NDArray[Any]]:
    rng = np.random.default_rng(0)
    x, rows = (common.random_floats(rng, (n, HIDDEN), "bfloat16") for n in (TOKENS, TOKENS * TOP_K))
    return tilery.dispatch_slots(uniform_routing(TOKENS, TOP_K, EXPERTS), EXPERTS), x, rows


def set_up_permute() -> Setup:
    slots, x, rows = _operands()

    def index_select(torch: Any) -> Call:
        tokens, out = torch.from_numpy(slots.tokens), to_torch(torch, rows)
        return partial(torch.index_select, to_torch(torch, x), 0, tokens, out=out)

    return Setup(
        call=partial(tilery.permute, x, slots, out=rows),
        plan=None,
        work={"copy": rows.nbytes},
        error_of=lambda result: common.relative_error(result[::_STEP], x[slots.tokens[::_STEP]]),
        peers=[Peer("PyTorch index_select", "torch", index_select)],
    )


def set_up_combine() -> Setup:
    slots, out, rows = _operands()
    weights = np.random.default_rng(1).random((TOKENS, TOP_K), np.float32)
    expected = (rows[slots.slots[::_STEP]].astype(float) * weights[::_STEP, :, None]).sum(1)

    def embedding_bag(torch: Any) -> Call:
        gates = torch.from_numpy(weights).bfloat16()
        operands = (torch.from_numpy(slots.slots), to_torch(torch, rows))
        return partial(
            torch.nn.functional.embedding_bag, *operands, mode="sum", per_sample_weights=gates
        )

    return Setup(
        call=partial(tilery.combine, rows, slots, weights, out=out),
        plan=None,
        work={"copy": rows.nbytes},
        error_of=lambda result: common.relative_error(result[::_STEP], expected),
        tolerance=common.float_tolerance("bfloat16", TOP_K),
        peers=[Peer("PyTorch embedding_bag", "torch", embedding_bag)],
    )
