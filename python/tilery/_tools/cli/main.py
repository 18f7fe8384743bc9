"""Parses the command line, and turns refusals into one line and an exit code."""

import argparse
import signal
from collections.abc import Sequence

import tilery
from tilery._files.access import guarding
from tilery._tools.cli import (
    bench,
    check,
    emulate,
    llama,
    path,
    plan,
    quantize,
    run,
    selftest,
    sweep,
    targets,
    tiling,
)
from tilery._tools.cli.options import Parser
from tilery._tools.show.console import print_error

_COMMANDS = (
    bench,
    llama,
    run,
    quantize,
    plan,
    tiling,
    check,
    sweep,
    emulate,
    targets,
    path,
    selftest,
)


def _make_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="tilery",
        description="Plan, check, run and time neural network operators.",
        epilog="Exit codes: 0 success; 1 a wrong result or a faulty plan; 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=f"tilery {tilery.__version__}")
    parser.set_defaults(json=False, outputs=[])
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_to(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _make_parser().parse_args(argv)
        with guarding(filter(None, (getattr(args, name) for name in args.outputs))):
            code: int = args.command(args)
    except tilery.Error as error:
        print_error(str(error))
        return 2
    except MemoryError:
        print_error("there is not enough memory for this input")
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    return code
