"""tilery sweep: a tiling function against ranges of shapes and chips."""

import argparse
import inspect
import json
import runpy
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tilery import _core, ascend
from tilery._core import Error
from tilery._files.access import add_text, require_folder
from tilery._files.targets import resolve_target
from tilery._tools.cli import options
from tilery._tools.operators import VENDORS
from tilery._tools.show.console import print_json, show, with_progress
from tilery._tools.sweep.isolation import Isolated
from tilery._tools.sweep.search import Failure, Judge, Sweep, Target, TilingFunction, judge
from tilery._tools.sweep.shapes import Shapes

_SHAPES = {name: vendor.shapes for name, vendor in VENDORS.items() if vendor.shapes}
_SHAPES["custom"] = Shapes({})  # The user's own operator has whatever ranges they give.


def add_to(commands: options.Commands) -> None:
    sizes = "; ".join(f"{op}: {', '.join(s.ranges)}" for op, s in _SHAPES.items() if s.ranges)
    parser = commands.add_parser(
        "sweep",
        help="try a tiling function on many shapes, and shrink its failures",
        epilog=f"Sizes for --range. {sizes}; custom: any that you name.",
    )
    add = parser.add_argument
    add("op", choices=list(_SHAPES), metavar="OP", help=", ".join(_SHAPES))
    add("--target", nargs="+", action="extend", help=f"{options.TARGET_HELP} (default: all chips)")
    add("--function", metavar="FILE.py:NAME", help="yours, instead of the vendor rule")
    add(
        "--range",
        type=options.named_range,
        action="append",
        default=[],
        metavar="NAME=LOW:HIGH",
        help="inclusive",
    )
    add("--trials", type=options.positive, default=2000, help="on each chip (default: 2000)")
    add(
        "--timeout",
        type=options.positive,
        default=30,
        metavar="SECONDS",
        help="for one call of your function (default: 30)",
    )
    add("--seed", type=int, default=0)
    add("-o", "--output", type=Path, default=Path("sweep"), metavar="DIR", help="(default: sweep)")
    options.add_no_repair(parser)
    parser.set_defaults(command=_sweep)


def _targets(names: list[str] | None) -> list[Target]:
    if names and names != ["all"]:
        return [_core.complete_target({"target": resolve_target(name)}) for name in names]
    # Chips that differ only in name and L2 get the same tilings.
    distinct: dict[str, Target] = {}
    for chip in _core.targets()[1:]:
        distinct.setdefault(str(chip | {"name": "", "shared_cache_bytes": 0}), chip)
    return list(distinct.values())


def _shapes(args: argparse.Namespace) -> Shapes:
    shapes, given = _SHAPES[args.op], dict(args.range)
    if args.op == "custom" and not (given and args.function):
        raise Error("sweep custom: give --function and at least one --range")
    for name, values in given.items():
        usual = shapes.ranges.get(name)
        if usual is None and args.op != "custom":
            raise Error(f"sweep {args.op}: has no size {name!r}; use {', '.join(shapes.ranges)}")
        if isinstance(usual, tuple):  # A list of the only valid values.
            given[name] = [value for value in usual if value in values]
        if not given[name] or (usual and usual[0] > 0 and given[name][0] == 0):
            raise Error(f"sweep {args.op}: the range of {name} must hold only valid values")
    return replace(shapes, ranges=shapes.ranges | given)


def _load_function(where: str) -> TilingFunction:
    """It takes (problem, target), or only the problem."""
    path, _, name = where.rpartition(":")
    if not path:
        raise Error(f"sweep: --function is {where!r}, but must be FILE.py:NAME")
    sys.path.insert(0, str(Path(path).resolve().parent))  # As when Python runs a script.
    try:
        with redirect_stdout(sys.stderr):
            function = runpy.run_path(path)[name]
        takes_target = len(inspect.signature(function).parameters) > 1
    except (Exception, SystemExit) as error:  # The user's file may raise anything.
        raise Error(f"{where}: cannot be loaded: {type(error).__name__}: {error}") from None
    return lambda problem, target: function(problem, target) if takes_target else function(problem)


@contextmanager
def _judging(args: argparse.Namespace, targets: list[Target]) -> Iterator[Judge]:
    if args.function:
        theirs = partial(judge, args.op, _load_function(args.function))
        with closing(Isolated(theirs, min(args.timeout, 1 << 30))) as isolated:
            yield isolated
    elif any(target["kind"] != "ascend" for target in targets):
        raise Error("sweep: the vendor rule needs Ascend chips; `tilery targets` lists them")
    else:
        yield partial(judge, args.op, partial(ascend.tiling, args.op, repair=args.repair))


def _search(
    sweep: Sweep, targets: list[Target], trials: int
) -> tuple[dict[str, int], Counter[str], list[Failure]]:
    """The totals, how often each kind of failure was met, and the smallest of each kind."""
    first: dict[str, Failure] = {}
    counts: Counter[str] = Counter()
    tried = 0
    for trial in with_progress(
        range(len(targets) * trials), lambda i: targets[i // trials]["name"]
    ):
        tried += 1
        if failure := sweep.attempt(sweep.draw(), targets[trial // trials]):
            first.setdefault(failure.verdict.kind, failure)
            counts[failure.verdict.kind] += 1
        if "hang" in first:  # Each one more would cost the whole timeout.
            break
    totals = {"trials": tried, "refused": sweep.refusals, "failed": counts.total()}
    shrinking = with_progress(list(first.values()), lambda f: f"shrinking {f.verdict.kind}")
    return totals, counts, list(map(sweep.shrink, shrinking))


def _save(failure: Failure, count: int, args: argparse.Namespace) -> dict[str, Any]:
    verdict = failure.verdict
    file = add_text(args.output / f"{args.op}-{verdict.kind}.json", verdict.document + "\n")
    return {
        "kind": verdict.kind,
        "count": count,
        "problem": failure.problem,
        "target": failure.target["name"],
        "findings": verdict.messages,
        "file": str(file),
    }


def _sweep(args: argparse.Namespace) -> int:
    require_folder(args.output)
    targets, shapes = _targets(args.target), _shapes(args)
    with _judging(args, targets) as judge_one:
        sweep = Sweep(args.op, shapes, judge_one, args.seed)
        summary, counts, smallest = _search(sweep, targets, args.trials)
    failures = [_save(failure, counts[failure.verdict.kind], args) for failure in smallest]

    if args.json:
        print_json(summary | {"failures": failures})
    else:
        show("{trials:,} problems: {failed:,} failed, {refused:,} refused".format(**summary))
        for found in failures:
            show(
                "",
                "{kind} ({count:,} times); the smallest, on {target}, is in {file}".format(**found),
                f"  {json.dumps(found['problem'])}",
                *(f"  {line}" for line in found["findings"][:3]),
            )
    return 1 if failures else 0
