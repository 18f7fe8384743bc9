"""Parses the command line, and turns refusals into one line and an exit code."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

import tilery
from tilery._cli import bench, check, plan, quantize, run, selftest, sweep, targets, tiling
from tilery._cli.options import Parser

_COMMANDS = (bench, run, quantize, plan, tiling, check, sweep, targets, selftest)


def _make_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="tilery",
        description="Plan, check, run and time inference operators.",
        epilog="Exit codes: 0 success; 1 a wrong result or a faulty plan; 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=f"tilery {tilery.__version__}")
    parser.set_defaults(json=False)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_to(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _make_parser().parse_args(argv)
        code: int = args.command(args)
        sys.stdout.flush()
    except tilery.Error as error:
        print(f"tilery: error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("tilery: error: there is not enough memory for this input", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Or Python would try to flush the closed pipe again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return code
