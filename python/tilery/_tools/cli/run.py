"""tilery run: an operator on the tensors of a file."""

import argparse
import inspect
from pathlib import Path
from typing import Any

import tilery
from tilery._tools.cli import options
from tilery._tools.files.tensors import Tensors, read_tensors, tensor_format, write_tensors
from tilery._tools.operators import COMMANDS
from tilery._tools.show.console import print_json, show


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser("run", help="run an operator on the tensors of a file")
    operators = parser.add_subparsers(title="operators", dest="op", metavar="OP", required=True)
    for name, command in COMMANDS.items():
        tensors = [
            p.name if p.default is p.empty else f"[{p.name}]"
            for p in inspect.signature(command.run).parameters.values()
            if p.kind is not p.KEYWORD_ONLY
        ]
        summary = f"Reads {', '.join(tensors)}. {command.run.__doc__}"
        own = operators.add_parser(
            name,
            help=summary,
            description=f"{summary} A flag's value may also be in the file, under the same name.",
        )
        own.add_argument("input", type=Path, metavar="INPUT", help="an .npz or .safetensors file")
        options.add_output(own, "-o", "--output", required=True, help="the same")
        options.add_flags(own, command.run)
        options.add_threads(own)
    parser.set_defaults(command=_run)


def _arguments(args: argparse.Namespace, tensors: Tensors) -> dict[str, Any]:
    function = COMMANDS[args.op].run
    known = inspect.signature(function).parameters
    keywords = options.keywords_of(function)
    arguments = {
        name: tensor.item() if name in keywords and tensor.ndim == 0 else tensor
        for name, tensor in tensors.items()
        if name in known
    } | options.given_flags(args, function)
    for parameter in options.missing_from(arguments, function):
        hint = f"; give {options.flag_of(parameter.name)}" if parameter.name in keywords else ""
        held = ", ".join(map(repr, list(tensors)[:20])) or "nothing"
        raise tilery.Error(
            f"{args.op}: {args.input} has no {parameter.name} (it holds {held}){hint}"
        )
    if unused := sorted(tensors.keys() - known.keys()):
        raise tilery.Error(
            f"{args.op}: {args.input} holds {unused[0]!r}, which would not be used; "
            f"this operator takes only {', '.join(known)}"
        )
    return arguments


def _run(args: argparse.Namespace) -> int:
    tensor_format(args.output)
    if args.threads:
        tilery.set_num_threads(args.threads)
    tensors = read_tensors(args.input)
    arguments = _arguments(args, tensors)
    results = COMMANDS[args.op].run(**arguments)
    write_tensors(args.output, results)

    written = {name: {"dtype": str(t.dtype), "shape": list(t.shape)} for name, t in results.items()}
    if args.json:
        print_json({"op": args.op, "output": str(args.output), "tensors": written})
    else:
        show(*(f"{name}: {about['dtype']} {about['shape']}" for name, about in written.items()))
    return 0
