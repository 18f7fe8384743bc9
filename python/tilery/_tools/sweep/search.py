"""Draws problems, judges what a function makes of them, and shrinks each kind of failure."""

import copy
import itertools
import json
import math
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tilery import _core, ascend
from tilery._tools.sweep.isolation import Died
from tilery._tools.sweep.shapes import Problem, Shapes

Target = dict[str, Any]
TilingFunction = Callable[[Problem, Target], Any]
Places = tuple[int, ...]  # An index into each of the ranges.

_SCAN = 256  # Shrinking tries this many of a range's lowest values one by one.


REFUSED = "refused"


@dataclass(frozen=True)
class Verdict:
    """What is wrong with a function's answer to one problem."""

    kind: str
    messages: list[str]
    document: str  # The JSON that `tilery check` takes.


Judge = Callable[[Problem, Target], Verdict | None]


@dataclass(frozen=True)
class Failure:
    verdict: Verdict
    places: Places
    problem: Problem
    target: Target


def _kind_of(findings: list[_core.Finding]) -> str:
    """A known fault's name, which such findings begin with, or else the first finding's kind."""
    names = (re.match(r"([a-z]+(?:-[a-z]+)+): ", finding.message) for finding in findings)
    return next((name[1] for name in names if name), findings[0].kind)


def _as_json(document: dict[str, Any]) -> str:
    """NumPy's numbers become lists and numbers; anything stranger, its repr."""
    return json.dumps(
        document, skipkeys=True, default=lambda x: x.tolist() if hasattr(x, "tolist") else repr(x)
    )


def judge(op: str, function: TilingFunction, problem: Problem, target: Target) -> Verdict | None:
    document = {"op": op, "problem": problem, "target": target}

    def verdict(kind: str, *messages: object) -> Verdict:
        return Verdict(kind, list(map(str, messages)), _as_json(document))

    try:
        made = function(copy.deepcopy(problem), dict(target))
    except _core.Error:
        return Verdict(REFUSED, [], "")
    except Exception as error:  # The user's function may raise anything.
        return verdict(f"raised-{type(error).__name__}", error)
    try:
        if isinstance(made, ascend.Record):
            document["record"] = vars(made)
            findings = ascend.check(op, problem, target, made)
        elif isinstance(made, dict | _core.Plan):
            document |= {"op": "custom"} | (made if isinstance(made, dict) else made.to_dict())
            findings = _core.check(document)
        else:
            return verdict("malformed", f"returned a {type(made).__name__}, not a Record or a plan")
    except _core.Error as error:
        return verdict("malformed", error)
    return verdict(_kind_of(findings), *findings) if findings else None


def _size(places: Places) -> tuple[int, Places]:
    return math.prod(place + 1 for place in places), places


class Sweep:
    def __init__(self, op: str, shapes: Shapes, judge: Judge, seed: int) -> None:
        self._op = op
        self._shapes = shapes
        self._judge = judge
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

    def attempt(self, places: Places, target: Target) -> Failure | None:
        ranges = self._shapes.ranges.items()
        sizes = {name: values[i] for (name, values), i in zip(ranges, places, strict=True)}
        problem = self._shapes.problem_of(**sizes)
        try:
            verdict = self._judge(problem, target)
        except Died as death:
            document = {"op": self._op, "problem": problem, "target": target}
            verdict = Verdict(death.kind, [str(death)], _as_json(document))
        if verdict and verdict.kind == REFUSED:
            self.refusals += 1
            return None
        return Failure(verdict, places, problem, target) if verdict else None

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
                found = self.attempt(places, failure.target)
                if found and found.verdict.kind == failure.verdict.kind:
                    failure = found
                    break
            else:
                return failure
