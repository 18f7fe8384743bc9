"""The data of an attention workload: a causal batch on pages in shuffled order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery._tools.bench import workload as common

PAGE = 16
_MOST_DRAFTS = 64  # With no more queries than this, the cache must come from memory.


@dataclass(frozen=True)
class Shape:
    """The default heads are those of an 8-billion-weight model."""

    q_lens: Sequence[int]
    kv_lens: Sequence[int]
    dtype: str
    q_heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    window: int | None = None
    int8_cache: bool = False
    invariant: bool = False
    common_keys: int = 0  # All requests have their first keys, this many, in the same pages ...
    says_so: bool = False  # ... and whether the call is told.

    def problem(self) -> dict[str, Any]:
        return {
            "q_lens": self.q_lens,
            "kv_lens": self.kv_lens,
            "causal": True,
            "window": self.window and (self.window - 1, 0),
            "invariant": self.invariant,
            "shared_prefix": self.common_keys if self.says_so else 0,
        }

    def plan(self) -> tilery.Plan:
        return tilery.plan_attention(
            **self.problem(),
            q_heads=self.q_heads,
            kv_heads=self.kv_heads,
            head_dim=self.head_dim,
            dtype=self.dtype,
            cache_dtype="int8" if self.int8_cache else self.dtype,
        )


@dataclass(frozen=True)
class Batch:
    shape: Shape
    q: NDArray[Any]
    cache: dict[str, NDArray[Any]]  # k and v, with their scales if they are int8.
    page_tables: list[NDArray[np.int32]]  # Over different pages that hold the same values.

    def arguments(self, table: NDArray[np.int32]) -> dict[str, Any]:
        return {"q": self.q, "page_table": table} | self.cache | self.shape.problem()

    def tables_to_gather(self) -> list[NDArray[np.int32]]:
        """Gathering gives each request its own copy of common keys, so fewer tables may do."""
        gathered_bytes = 2 * self.cache["k"][0, 0].nbytes * sum(self.shape.kv_lens)
        return self.page_tables[: common.copies_to_rotate(gathered_bytes)]

    def requests(self, table: NDArray[np.int32]) -> Iterator[list[NDArray[Any]]]:
        """Each request's q, k and v as [tokens, heads, size], gathered for a peer."""
        queries = np.split(self.q, np.cumsum(self.shape.q_lens)[:-1])
        for q, pages, length in zip(queries, table, self.shape.kv_lens, strict=True):
            used = pages[: -(-length // PAGE)]
            yield [q, *(np.concatenate(self.cache[name][used])[:length] for name in "kv")]


def _quantised(cache: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    k, v = cache["k"], cache["v"]
    codes = {name: np.empty(k.shape, np.int8) for name in "kv"}
    scales: dict[str, Any] = {f"{name}_scale": np.empty(k.shape[:-1], np.float32) for name in "kv"}
    tilery.append_kv(k, v, codes["k"], codes["v"], cache_lens=[0] * len(k), **scales)
    return codes | scales


def make_batch(shape: Shape) -> Batch:
    rng = np.random.default_rng(0)
    shared = shape.common_keys // PAGE
    counts = [-(-length // PAGE) - shared for length in shape.kv_lens]
    pages = shared + sum(counts)
    table = np.zeros((len(counts), shared + max(counts)), np.int32)
    first, *others = np.split(rng.permutation(pages), np.cumsum([shared, *counts]))
    for row, own in zip(table, others, strict=False):
        row[: shared + len(own)] = [*first, *own]
    cache_shape = (pages, PAGE, shape.kv_heads, shape.head_dim)
    cache = {name: common.random_floats(rng, cache_shape, shape.dtype) for name in "kv"}
    q = common.random_floats(rng, (sum(shape.q_lens), shape.q_heads, shape.head_dim), shape.dtype)
    batch = Batch(shape, q, _quantised(cache) if shape.int8_cache else cache, [table])
    if min(shape.q_lens) > _MOST_DRAFTS or pages == 1:
        return batch
    copies = common.copies_to_rotate(2 * batch.cache["k"].nbytes)
    return replace(
        batch,
        cache={name: common.aligned(array, copies) for name, array in batch.cache.items()},
        page_tables=[table + copy * pages for copy in range(copies)],
    )
