"""tilery emulate: an author's own Ascend operator, from its source."""

import argparse
import runpy
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tilery._core import Error
from tilery._files.access import reading, write_text
from tilery._tools.cli import options
from tilery._tools.emulate import views
from tilery._tools.emulate.chips import distinct_chips, find_chip
from tilery._tools.emulate.emulator import Emulator
from tilery._tools.emulate.errors import BuildError
from tilery._tools.emulate.request import Request
from tilery._tools.emulate.settings import Settings
from tilery._tools.emulate.sweep import OperatorSweep, Smallest
from tilery._tools.files.tensors import read_tensors, tensor_format, write_tensors
from tilery._tools.show.console import print_json, show

_USUAL = Settings()


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _dtype(text: str) -> tuple[str, str]:
    return _pair(text) if "=" in text else ("", text)


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "emulate",
        help="run and check your own Ascend operator, from its source",
        description="Compiles the operator with g++, and runs its code on this CPU. "
        "See docs/emulate.md.",
    )
    add = parser.add_argument

    def add_many(flag: str, parse: Callable[[str], Any], metavar: str, text: str) -> None:
        add(flag, type=parse, nargs="+", action="extend", default=[], metavar=metavar, help=text)

    add("folder", type=Path, metavar="FOLDER", help="holds op_host/ and op_kernel/")
    add_many("--target", str, "CHIP", options.TARGET_HELP)
    add("--op", metavar="NAME", help="which operator, if the folder defines several")
    add_many("--shape", _pair, "NAME=D,D", "a tensor of seeded data; repeat it for a list")
    add_many("--value", _pair, "NAME=V,V", "the values of a small input")
    add_many("--dtype", _dtype, "[NAME=]DTYPE", "a tensor's dtype, or the first input's")
    add_many("--format", _pair, "NAME=FORMAT", "a tensor's format, such as NCHW")
    add_many("--attr", _pair, "NAME=VALUE", "an attribute")
    add("--input", type=Path, metavar="FILE", help="tensors by name, in .npz or .safetensors")
    add("--seed", type=int, default=0)
    options.add_output(parser, "-o", "--output", help="save the outputs by name")
    options.add_output(parser, "--html", help="write a page that draws the run")
    add("--reference", metavar="FILE.py:NAME", help="a function that gives the right outputs")
    add("--tolerance", type=float, help="relative, for floats (default: by dtype)")
    add("-I", dest="include", type=Path, action="append", default=[], metavar="DIR")
    add("-D", dest="define", action="append", default=[], metavar="MACRO[=VALUE]")
    add(
        "--auto-sync",
        choices=("on", "off"),
        default="on",
        help="as your build has it (default: on)",
    )
    for name, metavar, text in (
        ("padding", "BYTES", "tensors are allocated in multiples of this"),
        ("timeout", "SECONDS", "CPU time for each step of your code"),
        ("memory", "MIB", "memory for each step of your code"),
    ):
        default = getattr(_USUAL, name)
        text += f" (default: {default})"
        add(f"--{name}", type=options.positive, default=default, metavar=metavar, help=text)
    add_many("--range", options.named_range, "NAME=LOW:HIGH", "sweep a size that --shape names")
    add("--trials", type=options.positive, default=200, help="cases in a sweep (default: 200)")
    parser.set_defaults(command=_emulate)


def _load_reference(where: str) -> Callable[..., Any]:
    path, _, name = where.rpartition(":")
    if not path:
        raise Error(f"emulate: --reference is {where!r}, but must be FILE.py:NAME")
    sys.path.insert(0, str(Path(path).resolve().parent))  # As when Python runs a script.
    with reading(Path(path)):
        try:
            function: Callable[..., Any] = runpy.run_path(path)[name]
        except (Exception, SystemExit) as error:  # The user's file may raise anything.
            raise Error(f"{where}: cannot be loaded: {type(error).__name__}: {error}") from None
    return function


def _request(args: argparse.Namespace) -> Request:
    stored = read_tensors(args.input) if args.input else {}
    reference = _load_reference(args.reference) if args.reference else None
    flags = (args.shape, args.value, args.attr, args.dtype, args.format)
    return Request(*flags, stored, args.seed, reference, args.tolerance)


def _settings(args: argparse.Namespace) -> Settings:
    limits = (args.padding, args.timeout, args.memory)
    return Settings(
        args.op, tuple(args.include), tuple(args.define), args.auto_sync == "on", *limits
    )


def _run_once(args: argparse.Namespace) -> int:
    if len(args.target) != 1:
        raise Error(
            "emulate: give one --target, such as Ascend910B1, or a --range to sweep several"
        )
    if args.output:
        tensor_format(args.output)
    with redirect_stdout(sys.stderr):  # The reference may print.
        request = _request(args)
        emulator = Emulator(args.folder, find_chip(args.target[0]), _settings(args))
        if args.output and emulator.kernel is None:
            raise Error(f"{args.folder}: has no kernel, so there are no outputs to save")
        emulation = emulator.run(request.case(emulator.definition, {}))

    if args.output and emulation.outputs:
        arrays: dict[str, Any] = {}
        for name, value in emulation.outputs.items():
            is_list = isinstance(value, list)
            arrays |= {f"{name}.{i}": a for i, a in enumerate(value)} if is_list else {name: value}
        write_tensors(args.output, arrays)
    if args.html:
        write_text(args.html, views.make_page(emulation))
    if args.json:
        print_json(emulation.to_dict())
    else:
        show(*views.describe(emulation))
    return 0 if emulation.ok else 1


def _emulators(args: argparse.Namespace, unbuilt: list[str]) -> dict[Emulator, str]:
    """With the name of each one's target. By default: all chips of the operator's families."""
    settings = _settings(args)
    if args.target not in ([], ["all"]):
        return {Emulator(args.folder, find_chip(name), settings): name for name in args.target}
    emulators, problems = {}, []
    for chip in distinct_chips():
        try:
            if (emulator := Emulator(args.folder, chip, settings)).is_declared_for_chip:
                emulators[emulator] = chip.name
        except BuildError as error:
            problems.append(error)
            unbuilt.append(f"{chip.name}: {str(error).removeprefix('emulate: ')}")
    if not emulators:
        raise (
            problems[0] if problems else Error("emulate: no known chip is declared; give --target")
        )
    return emulators


def _words_to_repeat(
    args: argparse.Namespace, request: Request, found: Smallest, target: str
) -> Iterator[str]:
    folder = str(args.folder)
    yield from ("tilery", "emulate", f"./{folder}" if folder.startswith("-") else folder)
    yield from ("--target", target)
    flags = request.flags(found.variant.emulator.definition, found.sizes)
    flags |= {"--dtype": list(found.variant.dtypes.items()), "--format": request.formats}
    for flag, pairs in flags.items():
        yield from [flag, *map("=".join, pairs)] if pairs else []
    usual = vars(_USUAL) | {"auto_sync": "on", "seed": 0}
    for name in (
        "op",
        "input",
        "seed",
        "reference",
        "tolerance",
        "auto_sync",
        "padding",
        "timeout",
        "memory",
    ):
        if (value := getattr(args, name)) != usual.get(name):
            yield f"{options.flag_of(name)}={value}"
    yield from (f"-I{folder}" for folder in args.include)
    yield from (f"-D{macro}" for macro in args.define)


def _sweep(args: argparse.Namespace) -> int:
    if args.output or args.html:
        raise Error(
            "emulate: -o and --html take one case; give them to a command that a sweep prints"
        )
    unbuilt: list[str] = []
    with redirect_stdout(sys.stderr):
        request, ranges = _request(args), dict(args.range)
        if unused := [name for name in ranges if name not in request.names_used()]:
            raise Error(f"emulate: no --shape, --value or --attr uses the size {unused[0]!r}")
        emulators = _emulators(args, unbuilt)
        sweep = OperatorSweep(list(emulators), request, ranges)
        sweep.search(args.trials)
        smallest = sweep.smallest()

    failures: list[dict[str, Any]] = [
        {
            "kind": found.kind,
            "count": found.count,
            "sizes": found.sizes,
            "target": found.emulation.target,
            "dtypes": found.variant.dtypes,
            "findings": [asdict(f) for f in found.emulation.findings if f.kind == found.kind],
            "command": shlex.join(
                _words_to_repeat(args, request, found, emulators[found.variant.emulator])
            ),
        }
        for found in smallest
    ]
    advice = [f"not run: {reason}" for reason in unbuilt + sweep.unbuilt]
    if not (sweep.kernel_ran or failures):
        advice.append(views.NO_KERNEL)
    if args.json:
        findings = [finding for failure in failures for finding in failure["findings"]]
        print_json(sweep.totals | {"failures": failures, "findings": findings, "advice": advice})
    else:
        show(
            "{trials:,} cases: {failed:,} failed, {refused:,} refused".format(**sweep.totals),
            *advice,
        )
        for failure in failures:
            sizes = ", ".join(f"{name}={size}" for name, size in failure["sizes"].items())
            show(
                "",
                f"{failure['kind']} ({failure['count']:,} times); the smallest has {sizes}",
                *(f"  {finding['message']}" for finding in failure["findings"][:3]),
                f"  {failure['command']}",
            )
    return 1 if failures else 0


def _emulate(args: argparse.Namespace) -> int:
    return _sweep(args) if args.range else _run_once(args)
