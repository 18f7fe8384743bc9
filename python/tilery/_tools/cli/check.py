"""tilery check: anyone's record or plan, from a file."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from tilery import ascend
from tilery._core import Error
from tilery._files.access import parse_json, read_bytes, read_text
from tilery._files.targets import resolve_target
from tilery._tools.cli import options, views
from tilery._tools.operators import VENDORS
from tilery._tools.show.console import print_json, show
from tilery._tools.show.review import REPORT_KEYS, Review
from tilery._tools.show.text import describe

_MAX_RECORD_BYTES = 1 << 20


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "check",
        help="check an Ascend record, or a plan for your own operator",
        description="Flags override what a JSON file says. Raw bytes need all five.",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="JSON or, with --block-dim, a record's raw bytes")
    add("--op", choices=list(VENDORS), metavar="OP", help=", ".join(VENDORS))
    add("--problem", help=options.PROBLEM_HELP)
    add("--target", help=options.TARGET_HELP)
    add("--block-dim", type=int, metavar="N")
    add("--tiling-key", "--key", type=int, metavar="N")
    views.add_flags(parser)
    parser.set_defaults(command=_check)


def _read_document(args: argparse.Namespace) -> dict[str, Any]:
    suffix = args.file.suffix.lower()
    if suffix == ".bin" or (suffix != ".json" and args.block_dim is not None):
        if args.op is None:
            raise Error(
                f"{args.file}: raw bytes need --op, --problem, --target, --block-dim and --key"
            )
        return {"fields": ascend.decode(args.op, read_bytes(args.file, _MAX_RECORD_BYTES)).fields}
    document = parse_json(read_text(args.file), args.file)
    if not isinstance(document, dict):
        raise Error(f"{args.file}: holds a {type(document).__name__}, but must hold a JSON object")
    # A record's four keys may stand under "record", or beside the others.
    nested = document.get("record")
    return document | nested if isinstance(nested, dict) else document


def _review(args: argparse.Namespace) -> Review:
    given = {
        "op": args.op,
        "problem": args.problem and options.read_problem(args.problem),
        "target": resolve_target(args.target),
        "block_dim": args.block_dim,
        "tiling_key": args.tiling_key,
    }
    document = _read_document(args)
    document |= {key: value for key, value in given.items() if value is not None}
    if "tiles" in document or document.get("op") == "custom":
        plan = {key: value for key, value in document.items() if key not in REPORT_KEYS}
        return Review.of_plan(args.file.name, plan)
    if "fields" not in document:
        raise Error(f'{args.file}: has neither "tiles", as a plan does, nor a record\'s "fields"')
    if missing := [options.flag_of(key) for key in given if key not in document]:
        raise Error(f"{args.file}: give {', '.join(missing)}, which the file does not hold")
    document.setdefault("workspace_bytes", 0)
    record = ascend.Record(**{field.name: document[field.name] for field in fields(ascend.Record)})
    return Review.of_record(
        args.file.name, document["op"], document["problem"], document["target"], record
    )


def _check(args: argparse.Namespace) -> int:
    review = _review(args)
    if args.replay:
        review.run_replay()
    views.write_files(args, [review])
    if args.json:
        print_json(review.to_dict())
    else:
        show(*describe([review], with_tiles=False))
    return 0 if review.ok else 1
