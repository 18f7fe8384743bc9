"""tilery llama: any llama.cpp program, on tilery's kernels."""

import argparse

import tilery
from tilery._tools.cli import options
from tilery._tools.llama_launch import become


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "llama",
        help="run a llama.cpp program on tilery's kernels",
        usage="tilery llama PROGRAM [ARGS ...]",
        description="As in `tilery llama llama-server -m model.gguf`. One line on stderr says "
        "which share of the weights tilery took.",
    )
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="PROGRAM ARGS", help="passed on as they are"
    )
    parser.set_defaults(command=_llama)


def _llama(args: argparse.Namespace) -> int:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words:
        raise tilery.Error("llama: name a program, as in `tilery llama llama-cli -m model.gguf`")
    become(words)
