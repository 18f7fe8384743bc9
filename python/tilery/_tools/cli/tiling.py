"""tilery tiling: the vendor rule's record, as JSON or as the kernel's bytes."""

import argparse
import json

from tilery import ascend
from tilery._files.access import replacing, write_text
from tilery._files.targets import resolve_target
from tilery._tools.cli import options
from tilery._tools.operators import VENDORS
from tilery._tools.show.console import print_json


def add_to(commands: options.Commands) -> None:
    summary = "make the record that an Ascend kernel reads"
    parser = commands.add_parser("tiling", help=summary, description=summary)
    add = parser.add_argument
    add("op", choices=list(VENDORS), metavar="OP", help=", ".join(VENDORS))
    add("--problem", required=True, help=options.PROBLEM_HELP)
    add("--target", required=True, help=options.TARGET_HELP)
    options.add_output(parser, "-o", "--output", help="also write .json, or else raw bytes")
    options.add_no_repair(parser)
    parser.set_defaults(command=_tiling)


def _tiling(args: argparse.Namespace) -> int:
    problem, target = options.read_problem(args.problem), resolve_target(args.target)
    record = ascend.tiling(args.op, problem, target, repair=args.repair)
    document = {"op": args.op, "problem": problem, "target": target, "record": vars(record)}
    if args.output and args.output.suffix.lower() == ".json":
        write_text(args.output, json.dumps(document) + "\n")
    elif args.output:
        with replacing(args.output) as draft:
            draft.write_bytes(record.to_bytes())
    print_json(document)
    return 0
