"""What each operator's benchmark supplies."""

import importlib
import importlib.util
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery import _core
from tilery._ops._arrays import numpy_dtype

Call = Callable[[], Any]

# Data that a workload should not find in cache is rotated through this much memory.
ROTATION_BYTES = 256 << 20

_EPSILON = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class Peer:
    name: str
    module: str | None  # It takes part if this is installed, or if it needs none.
    # From the imported module to the same job, done its way; None if it cannot do this one.
    prepare: Callable[[Any], Call | None]
    also_needs: str | None = None


@dataclass(frozen=True)
class Setup:
    """A workload with its data in memory."""

    call: Call
    plan: _core.Plan | None
    # For each ceiling, the useful operations or bytes. The first gives the rate; it may also
    # be a count of something that has no ceiling.
    work: dict[str, float]
    # From a result, ours or a peer's, to its error; and the most that rounding explains.
    error_of: Callable[[Any], float]
    tolerance: float = 0
    peers: Iterable[Peer] = field(default_factory=tuple)
    repeats: int = 1  # How many times one call does the work.
    waits: bool = False  # For a GPU, and so cannot be captured in a graph.


@dataclass(frozen=True)
class Workload:
    op: str
    name: str
    set_up: Callable[[], Setup]
    in_tour: bool = True  # Whether it is run when no operator is named.


def import_if_installed(module: str) -> Any:
    return importlib.import_module(module) if importlib.util.find_spec(module) else None


def aligned(array: NDArray[Any], copies: int = 1) -> NDArray[Any]:
    """Copies, end to end, that start on a cache line as PyTorch's do and NumPy's do not."""
    room = np.empty(copies * array.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 64
    result = room[start : start + copies * array.nbytes].view(array.dtype)
    result.reshape(copies, *array.shape)[...] = array
    return result.reshape(copies * len(array), *array.shape[1:])


def random_floats(rng: np.random.Generator, shape: Sequence[int], dtype: str) -> NDArray[Any]:
    """Normal values. Long arrays repeat a block of prime length, so their rows still differ."""
    block = rng.standard_normal(min(math.prod(shape), 1_000_003), np.float32).astype(
        numpy_dtype(dtype)
    )
    return aligned(np.resize(block, shape))


def copies_to_rotate(size_bytes: int) -> int:
    return min(-(-ROTATION_BYTES // max(size_bytes, 1)), 64)


def in_turn(calls: Sequence[Call]) -> Call:
    turns = itertools.cycle(calls)
    return lambda: next(turns)()


def to_float64(array: Any) -> NDArray[np.float64]:
    return np.asarray(array.double() if hasattr(array, "double") else array, np.float64)


def sampling_step(cost: float) -> int:
    """Every how many rows the slow reference is asked, to keep it near a second.

    A prime, so that the samples fall on every head and column in turn.
    """
    step = math.ceil(cost / 6e7)
    while any(step % divisor == 0 for divisor in range(2, math.isqrt(step) + 1)):
        step += 1
    return max(step, 1)


def relative_error(found: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest expected value. Infinite for NaN."""
    found, expected = to_float64(found), to_float64(expected)
    if found.shape != expected.shape:
        return math.inf
    difference = float(np.abs(found - expected).max(initial=0))
    if math.isnan(difference):
        return math.inf
    return difference / (float(np.abs(expected).max(initial=0)) or 1)


def float_tolerance(dtype: str, terms: int) -> float:
    """A step of the output's dtype, and float32 rounding that adds up at random over the terms."""
    return _EPSILON[dtype] + 2 * math.sqrt(terms) * _EPSILON["float32"]
