"""Draws problems, judges what a function makes of them, and shrinks each kind of failure."""

import copy
import itertools
import math
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tilery import _core, ascend
from tilery._sweep.shapes import Problem, Shapes

Target = dict[str, Any]
TilingFunction = Callable[[Problem, Target], Any]
Places = tuple[int, ...]  # An index into each of the ranges.

_SCAN = 256  # Shrinking tries this many of a range's lowest values one by one.


@dataclass(frozen=True)
class Failure:
    kind: str
    messages: list[str]
    places: Places
    problem: Problem
    target: Target
    document: dict[str, Any]  # What `tilery check` takes.


def _kind_of(findings: list[_core.Finding]) -> str:
    """A known fault's name, which such findings begin with, or else the first finding's kind."""
    names = (re.match(r"([a-z]+(?:-[a-z]+)+): ", finding.message) for finding in findings)
    return next((name[1] for name in names if name), findings[0].kind)


def _size(places: Places) -> tuple[int, Places]:
    return math.prod(place + 1 for place in places), places


class Sweep:
    def __init__(self, op: str, shapes: Shapes, function: TilingFunction, seed: int) -> None:
        self._op = op
        self._shapes = shapes
        self._function = function
        self._random = random.Random(seed)
        self._lengths = [len(values) for values in shapes.ranges.values()]
        self.refusals = 0

    def draw(self) -> Places:
        """Small sizes hold most of the edges, so half of the draws are even in the logarithm."""
        return tuple(
            self._random.randrange(n)
            if self._random.random() < 0.5
            else min(int((n + 1) ** self._random.random()) - 1, n - 1)
            for n in self._lengths
        )

    def judge(self, places: Places, target: Target) -> Failure | None:
        ranges = self._shapes.ranges.items()
        sizes = {name: values[i] for (name, values), i in zip(ranges, places, strict=True)}
        problem = self._shapes.problem_of(**sizes)
        document = {"op": self._op, "problem": problem, "target": target}

        def failure(kind: str, *messages: object) -> Failure:
            return Failure(kind, list(map(str, messages)), places, problem, target, document)

        try:
            made = self._function(copy.deepcopy(problem), dict(target))
        except _core.Error:
            self.refusals += 1
            return None
        except Exception as error:  # The user's function may raise anything.
            return failure(f"raised-{type(error).__name__}", error)
        try:
            if isinstance(made, ascend.Record):
                document["record"] = vars(made)
                findings = ascend.check(self._op, problem, target, made)
            elif isinstance(made, dict | _core.Plan):
                document |= {"op": "custom"} | (made if isinstance(made, dict) else made.to_dict())
                findings = _core.check(document)
            else:
                return failure(
                    "malformed", f"returned a {type(made).__name__}, not a Record or a plan"
                )
        except _core.Error as error:
            return failure("malformed", error)
        return failure(_kind_of(findings), *findings) if findings else None

    def _smaller(self, places: Places) -> Iterator[Places]:
        """One size lowered; all others lowest, which finds faults that come and go with size;
        or a little of one size traded for more of another."""
        for up, down in itertools.permutations(range(len(places)), 2):
            for gain, loss in itertools.product(range(1, 4), repeat=2):
                if places[up] + gain < self._lengths[up] and places[down] >= loss:
                    changes = {up: gain, down: -loss}
                    yield tuple(place + changes.get(i, 0) for i, place in enumerate(places))
        for base in ((0,) * len(places), places):
            for axis, length in enumerate(self._lengths):
                steps_down = (places[axis] - (1 << bit) for bit in reversed(range(64)))
                for place in (*range(min(length, _SCAN)), *(p for p in steps_down if p >= _SCAN)):
                    yield (*base[:axis], place, *base[axis + 1 :])

    def shrink(self, failure: Failure) -> Failure:
        """Takes the smallest step that still fails in the same way, until there is none."""
        tried: set[Places] = set()
        while True:
            smaller = {p for p in self._smaller(failure.places) if _size(p) < _size(failure.places)}
            for places in sorted(smaller - tried, key=_size):
                tried.add(places)
                found = self.judge(places, failure.target)
                if found and found.kind == failure.kind:
                    failure = found
                    break
            else:
                return failure
