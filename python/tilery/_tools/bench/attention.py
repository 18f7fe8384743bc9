"""Attention's workloads, and how much useful work each holds."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tilery
from tilery import _core
from tilery._tools.bench import workload as common
from tilery._tools.bench.attention_batch import Batch, Shape, make_batch
from tilery._tools.bench.attention_peers import peers_for
from tilery._tools.bench.workload import Setup, Workload
from tilery._tools.files.tables import read_trace

_MAX_BATCH_KEYS = 1 << 21  # 8 GB of cache.


def _visible_pairs(shape: Shape) -> tuple[int, int]:
    """For one head: in prefill, and in decode."""
    pairs = [0, 0]
    for queries, keys in zip(shape.q_lens, shape.kv_lens, strict=True):
        seen = np.arange(keys - queries, keys) + 1
        pairs[queries == 1] += int(seen.clip(max=shape.window or keys).sum())
    return pairs[0], pairs[1]


def _work(batch: Batch) -> dict[str, float]:
    shape = batch.shape
    prefill_pairs, decode_keys = _visible_pairs(shape)
    arithmetic = "bfloat16" if shape.dtype == "bfloat16" else "float32"
    work = {
        arithmetic: 4.0 * shape.q_heads * shape.head_dim * prefill_pairs,
        "read": float(sum(array[0, 0].nbytes for array in batch.cache.values()) * decode_keys),
    }
    if shape.common_keys:  # Their bytes are few, so the arithmetic is the work.
        work = {arithmetic: 4.0 * shape.q_heads * shape.head_dim * (prefill_pairs + decode_keys)}
    return {kind: amount for kind, amount in work.items() if amount > 0}


def _set_up(shape: Shape) -> Setup:
    batch = make_batch(shape)
    out = common.aligned(batch.q)
    prefill_pairs, decode_keys = _visible_pairs(shape)
    step = common.sampling_step(2 * shape.q_heads * shape.head_dim * (prefill_pairs + decode_keys))
    step = min(step, 7) if prefill_pairs == 0 else step
    exact = {"out": np.zeros(out.shape, np.float64)}
    expected = _core.reference("attention", batch.arguments(batch.page_tables[0]) | exact, step)

    def error_of(result: Any) -> float:
        rows = common.to_float64(result).reshape(-1, shape.head_dim)
        return common.relative_error(rows[::step], expected.reshape(rows.shape)[::step])

    return Setup(
        call=common.in_turn(
            [partial(tilery.attention, **batch.arguments(t), out=out) for t in batch.page_tables]
        ),
        plan=shape.plan(),
        work=_work(batch),
        error_of=error_of,
        tolerance=common.float_tolerance(shape.dtype, shape.head_dim + max(shape.kv_lens)),
        peers=peers_for(batch),
    )


def _set_up_tiny_call() -> Setup:
    shape = Shape([1], [4], "float32", q_heads=2, kv_heads=1, head_dim=16)
    q, k, v = next((batch := make_batch(shape)).requests(batch.page_tables[0]))
    call = partial(tilery.attention, q, k, v, causal=True)
    return replace(_set_up(shape), call=call, work={"calls": 1})


def _set_up_planning() -> Setup:
    lengths = np.random.default_rng(0).integers(1, 8192, 256).tolist()
    shape = Shape([1] * len(lengths), lengths, "bfloat16")
    return Setup(shape.plan, None, {"plans": 1}, error_of=lambda plan: len(tilery.check(plan)))


def _workload(name: str, shape: Shape, *, in_tour: bool = False) -> Workload:
    return Workload("attention", f"{name}, {shape.dtype}", partial(_set_up, shape), in_tour)


def generated() -> list[Workload]:
    prefill = Shape([2048], [2048], "bfloat16")
    decode = Shape([1] * 16, [2048] * 16, "bfloat16")
    long_decode = Shape([1], [32768], "bfloat16")
    mixed = replace(decode, q_lens=[512] + [1] * 15)
    common_prompt = Shape([1] * 32, [2048 + 32] * 32, "bfloat16", common_keys=2048)
    heads: dict[str, dict[str, Any]] = {
        **{f"size {size}": {"head_dim": size} for size in (64, 80, 256)},
        **{f"group {group}": {"q_heads": 8 * group} for group in (1, 7)},
    }
    return [
        _workload("prefill 512", Shape([512], [512], "bfloat16"), in_tour=True),
        _workload("prefill 2048", prefill),
        _workload("prefill 2048", replace(prefill, dtype="float32"), in_tour=True),
        _workload("prefill 2048", replace(prefill, dtype="float16")),
        _workload("decode 1 x 32768", long_decode, in_tour=True),
        _workload("decode 1 x 32768", replace(long_decode, dtype="float16")),
        _workload("decode 1 x 32768, int8 cache", replace(long_decode, int8_cache=True)),
        _workload("decode 16 x 2048", decode),
        _workload("decode 16 x 2048", replace(decode, dtype="float16")),
        _workload("512 of 2048 + 15 decodes", mixed, in_tour=True),
        _workload("prefill 4096, window 512", Shape([4096], [4096], "bfloat16", window=512)),
        *(_workload(f"prefill 2048, {n}", replace(prefill, **to)) for n, to in heads.items()),
        *(_workload(f"decode 16 x 2048, {n}", replace(decode, **to)) for n, to in heads.items()),
        _workload("prefill 2048, invariant", replace(prefill, invariant=True)),
        *(
            _workload(
                f"4 x {queries} queries over 4096", Shape([queries] * 4, [4096] * 4, "bfloat16")
            )
            for queries in (2, 4, 16, 17, 64)
        ),
        _workload("32 decodes with 2048 keys in common", common_prompt),
        _workload("32 decodes with shared_prefix=2048", replace(common_prompt, says_so=True)),
        Workload("attention", "planning 256 decodes", _set_up_planning, in_tour=False),
        Workload("attention", "a tiny call", _set_up_tiny_call, in_tour=False),
    ]


def from_trace(path: Path) -> list[Workload]:
    """Sixteen requests, spread evenly over the trace's lengths, so that they stand for it."""
    lengths = np.sort(read_trace(path))
    lengths = lengths[lengths > 0]
    if len(lengths) == 0:
        raise tilery.Error(f"{path}: every request is empty")
    kv_lens = lengths[(2 * np.arange(16) + 1) * len(lengths) // 32].tolist()
    if sum(kv_lens) > _MAX_BATCH_KEYS:
        raise tilery.Error(
            f"{path}: a batch of 16 would hold {sum(kv_lens):,} keys; "
            f"the limit is {_MAX_BATCH_KEYS:,}"
        )
    kv_lens.insert(0, kv_lens.pop(8))
    chunk = min(kv_lens[0], 512)
    return [
        _workload(f"{path.stem}: 16 decodes", Shape([1] * 16, kv_lens, "bfloat16")),
        _workload(
            f"{path.stem}: {chunk} + 15 decodes", Shape([chunk] + [1] * 15, kv_lens, "bfloat16")
        ),
    ]
