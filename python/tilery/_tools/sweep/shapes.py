"""The sizes that a sweep varies, and the valid problem that they stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Problem = dict[str, Any]


@dataclass(frozen=True)
class Shapes:
    ranges: dict[str, Sequence[int]]  # Ascending, so that smaller places are smaller problems.
    problem_of: Callable[..., Problem] = dict


def span(low: int, high: int, step: int = 1) -> range:
    return range(low, high + 1, step)
