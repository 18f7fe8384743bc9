"""Causal attention on pages in shuffled order, with the heads of an 8-billion-weight model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery import _core
from tilery._bench import workload as common
from tilery._bench.workload import Call, Peer, Setup, Workload
from tilery._files.tables import read_trace

Q_HEADS, KV_HEADS, HEAD_DIM, PAGE = 32, 8, 128, 16
_MAX_BATCH_KEYS = 1 << 21  # 8 GB of cache.


@dataclass(frozen=True)
class _Batch:
    q_lens: Sequence[int]
    kv_lens: Sequence[int]
    q: NDArray[Any]
    k: NDArray[Any]
    v: NDArray[Any]
    page_tables: list[NDArray[np.int32]]  # Over different pages that hold the same values.

    def arguments(self, table: NDArray[np.int32]) -> dict[str, Any]:
        lengths = {"q_lens": self.q_lens, "kv_lens": self.kv_lens}
        return {
            "q": self.q,
            "k": self.k,
            "v": self.v,
            "page_table": table,
            "causal": True,
        } | lengths


def _make_batch(q_lens: Sequence[int], kv_lens: Sequence[int], dtype: str) -> _Batch:
    rng = np.random.default_rng(0)
    counts = [-(-length // PAGE) for length in kv_lens]
    pages = sum(counts)
    table = np.zeros((len(counts), max(counts)), np.int32)
    for row, ids in zip(table, np.split(rng.permutation(pages), np.cumsum(counts)), strict=False):
        row[: len(ids)] = ids
    k, v = (common.random_floats(rng, (pages, PAGE, KV_HEADS, HEAD_DIM), dtype) for _ in "kv")
    copies = common.copies_to_rotate(2 * k.nbytes) if 1 in q_lens else 1
    q = common.random_floats(rng, (sum(q_lens), Q_HEADS, HEAD_DIM), dtype)
    k, v = (np.concatenate([cache] * copies) for cache in (k, v))
    return _Batch(q_lens, kv_lens, q, k, v, [table + copy * pages for copy in range(copies)])


def _sdpa(batch: _Batch, dtype: str, torch: Any) -> Call:
    """PyTorch at its best: the cache already gathered and converted, and in decode a group's
    heads folded into the rows."""
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def by_head(array: NDArray[Any]) -> Any:
        return (
            common.to_torch(torch, array)
            .to(getattr(torch, dtype))
            .transpose(0, 1)
            .contiguous()[None]
        )

    def request_call(q: NDArray[Any], pages: NDArray[np.int32], kv_len: int) -> Call:
        used = pages[: -(-kv_len // PAGE)]
        k, v = (
            by_head(c[used].reshape(-1, KV_HEADS, HEAD_DIM)[:kv_len]) for c in (batch.k, batch.v)
        )
        rows = by_head(q)
        if len(q) == 1:
            folded = rows.view(1, KV_HEADS, -1, HEAD_DIM)
            return lambda: sdpa(folded, k, v).reshape(q.shape)
        square = len(q) == kv_len
        mask = (
            None if square else torch.ones(len(q), kv_len, dtype=torch.bool).tril(kv_len - len(q))
        )
        return lambda: sdpa(rows, k, v, mask, is_causal=square, enable_gqa=True)[0].transpose(0, 1)

    def batch_call(table: NDArray[np.int32]) -> Call:
        queries = np.split(batch.q, np.cumsum(batch.q_lens)[:-1])
        calls = list(map(request_call, queries, table, batch.kv_lens))
        return calls[0] if len(calls) == 1 else lambda: torch.cat([call() for call in calls])

    return common.in_turn([batch_call(table) for table in batch.page_tables])


def _set_up(q_lens: Sequence[int], kv_lens: Sequence[int], dtype: str) -> Setup:
    batch = _make_batch(q_lens, kv_lens, dtype)
    out = np.empty_like(batch.q)
    lengths = list(zip(q_lens, kv_lens, strict=True))
    prefill_pairs = sum(q * (k - q) + q * (q + 1) // 2 for q, k in lengths if q > 1)
    decode_keys = sum(k for q, k in lengths if q == 1)
    work = {
        "bfloat16" if dtype == "bfloat16" else "float32": 4.0 * Q_HEADS * HEAD_DIM * prefill_pairs,
        "read": 2.0 * KV_HEADS * HEAD_DIM * out.itemsize * decode_keys,
    }

    step = common.sampling_step(2 * Q_HEADS * HEAD_DIM * (prefill_pairs + decode_keys))
    step = min(step, 7) if prefill_pairs == 0 else step
    exact = {"out": np.zeros(out.shape, np.float64)}
    expected = _core.reference("attention", batch.arguments(batch.page_tables[0]) | exact, step)

    def error_of(result: Any) -> float:
        rows = common.to_float64(result).reshape(-1, HEAD_DIM)
        return common.relative_error(rows[::step], expected.reshape(-1, HEAD_DIM)[::step])

    return Setup(
        call=common.in_turn(
            [partial(tilery.attention, **batch.arguments(t), out=out) for t in batch.page_tables]
        ),
        plan=tilery.plan_attention(
            q_lens=q_lens,
            kv_lens=kv_lens,
            q_heads=Q_HEADS,
            kv_heads=KV_HEADS,
            head_dim=HEAD_DIM,
            dtype=dtype,
            causal=True,
        ),
        work={kind: amount for kind, amount in work.items() if amount > 0},
        error_of=error_of,
        tolerance=common.float_tolerance(dtype, HEAD_DIM + max(kv_lens)),
        peers=[
            Peer(f"PyTorch SDPA {peer_dtype}", "torch", partial(_sdpa, batch, peer_dtype))
            for peer_dtype in dict.fromkeys((dtype, "float32"))
        ],
    )


def _workload(name: str, q_lens: Sequence[int], kv_lens: Sequence[int], dtype: str) -> Workload:
    return Workload("attention", f"{name}, {dtype}", partial(_set_up, q_lens, kv_lens, dtype))


def generated() -> list[Workload]:
    return [
        _workload("prefill 512", [512], [512], "bfloat16"),
        _workload("prefill 2048", [2048], [2048], "bfloat16"),
        _workload("prefill 2048", [2048], [2048], "float32"),
        _workload("decode 1 x 32768", [1], [32768], "bfloat16"),
        _workload("decode 16 x 2048", [1] * 16, [2048] * 16, "float16"),
        _workload("512 of 2048 + 15 decodes", [512] + [1] * 15, [2048] * 16, "bfloat16"),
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
        _workload(f"{path.stem}: 16 decodes", [1] * 16, kv_lens, "bfloat16"),
        _workload(f"{path.stem}: {chunk} + 15 decodes", [chunk] + [1] * 15, kv_lens, "bfloat16"),
    ]
