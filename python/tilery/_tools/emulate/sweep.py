"""Runs an operator over sizes, dtypes and chips, and shrinks each kind of failure."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilery._core import Error
from tilery._tools.emulate.emulator import Emulator
from tilery._tools.emulate.errors import BuildError, RefusedError
from tilery._tools.emulate.request import Request, Sizes
from tilery._tools.emulate.results import Emulation
from tilery._tools.emulate.tensors import stated_dtypes
from tilery._tools.show.console import with_progress
from tilery._tools.sweep.search import Places, Sweep, Verdict
from tilery._tools.sweep.shapes import Shapes


@dataclass(frozen=True, eq=False)
class Variant:
    """One chip, and one declared combination of dtypes."""

    emulator: Emulator
    dtypes: dict[str, str]

    def __str__(self) -> str:
        return f"{self.emulator.project.chip.name} with {', '.join(self.dtypes.values())}"


@dataclass(frozen=True)
class Smallest:
    kind: str
    count: int
    variant: Variant
    sizes: Sizes
    emulation: Emulation


class OperatorSweep:
    def __init__(
        self, emulators: list[Emulator], request: Request, ranges: dict[str, Sequence[int]]
    ) -> None:
        self._request = request
        self._ranges = ranges
        self._seen: dict[tuple[Variant, tuple[int, ...]], Emulation | RefusedError] = {}
        self._first: dict[str, tuple[Variant, Places]] = {}
        self._counts: Counter[str] = Counter()
        self.variants = [variant for each in emulators for variant in self._variants_of(each)]
        self.totals = {"trials": 0, "failed": 0, "refused": 0}
        self.unbuilt: list[str] = []
        self.kernel_ran = False

    def _sizes(self, places: Places) -> dict[str, int]:
        return {name: each[i] for (name, each), i in zip(self._ranges.items(), places, strict=True)}

    def _variants_of(self, emulator: Emulator) -> list[Variant]:
        definition = emulator.definition
        case = self._request.case(definition, self._sizes((-1,) * len(self._ranges)))
        return [
            Variant(emulator, {name: dtype.name for name, dtype in combination.dtypes.items()})
            for combination in definition.combinations_with(stated_dtypes(definition, case))
        ]

    def _run(self, variant: Variant, sizes: Sizes) -> Emulation | RefusedError:
        if (key := (variant, tuple(sizes.values()))) not in self._seen:
            case = replace(
                self._request.case(variant.emulator.definition, sizes), dtypes=variant.dtypes
            )
            try:
                emulation = variant.emulator.run(case, names_fields=False)
                self._seen[key] = replace(emulation, outputs={}, written={}, loads=[])
            except RefusedError as refusal:
                self._seen[key] = refusal.with_traceback(None)
        return self._seen[key]

    def _searcher(self, variant: Variant, kind: str, seed: int) -> Sweep:
        def judge(sizes: dict[str, Any], _: dict[str, Any]) -> Verdict | None:
            try:
                result = self._run(variant, sizes)
            except BuildError:  # Another size may take a key that is out of scope.
                return None
            findings = result.findings if isinstance(result, Emulation) else []
            return Verdict(kind, [], "") if any(f.kind == kind for f in findings) else None

        return Sweep("", Shapes(self._ranges), judge, seed)

    def _tally(self, variant: Variant, places: Places, emulation: Emulation) -> None:
        self.kernel_ran |= emulation.kernel_ran
        self.totals["failed"] += not emulation.ok
        for kind in dict.fromkeys(finding.kind for finding in emulation.findings):
            self._counts[kind] += 1
            self._first.setdefault(kind, (variant, places))

    def search(self, trials: int) -> None:
        """Variants take turns. The first two cases are the smallest and the largest."""
        seed, waiting = self._request.seed, list(self.variants)
        rest = waiting[1:]
        random.Random(seed).shuffle(rest)  # So that a few trials still reach every chip.
        waiting[1:] = rest
        corners = [(0,) * len(self._ranges), tuple(len(each) - 1 for each in self._ranges.values())]
        drawer = self._searcher(waiting[0], "", seed)
        problem: Error | None = None
        for trial in with_progress(range(trials), lambda _: f"{self.totals['failed']} failed"):
            places = corners[trial] if trial < len(corners) else drawer.draw()
            variant = waiting[trial % len(waiting)]
            try:
                result = self._run(variant, self._sizes(places))
            except BuildError as error:
                problem, why = problem or error, str(error).removeprefix("emulate: ")
                self.unbuilt = list(dict.fromkeys([*self.unbuilt, f"{variant}: {why}"]))
                continue
            self.totals["trials"] += 1
            if isinstance(result, RefusedError):
                self.totals["refused"] += 1
                problem = problem or result
                continue
            self._tally(variant, places, result)
            if result.hung:  # Each one more would cost the whole timeout.
                break
        if self.totals["trials"] == self.totals["refused"]:
            raise Error(f"emulate: no case could be run: {str(problem).removeprefix('emulate: ')}")

    def _shrink(self, kind: str) -> Smallest:
        variant, places = self._first[kind]
        searcher = self._searcher(variant, kind, 0)
        failure = searcher.attempt(places, {})
        sizes = searcher.shrink(failure).problem if failure else self._sizes(places)
        emulation = self._run(variant, sizes)
        assert isinstance(emulation, Emulation)
        return Smallest(kind, self._counts[kind], variant, sizes, emulation)

    def smallest(self) -> list[Smallest]:
        kinds = with_progress(list(self._first), lambda kind: f"shrinking {kind}")
        return list(map(self._shrink, kinds))
