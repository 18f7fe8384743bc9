"""The flags by which `plan` and `check` show what they found."""

import argparse
import json
from collections.abc import Sequence

from tilery._files.access import write_text
from tilery._tools.cli import options
from tilery._tools.show.page import make_page
from tilery._tools.show.review import Review
from tilery._tools.show.trace import make_trace


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--replay", action="store_true", help="run the tiles on the CPU; compare with the reference"
    )
    options.add_output(parser, "--html", help="write a page that draws the plan")
    options.add_output(parser, "--perfetto", help="write modelled Chrome trace events")


def write_files(args: argparse.Namespace, reviews: Sequence[Review]) -> None:
    if args.html:
        write_text(args.html, make_page(reviews))
    if args.perfetto:
        write_text(args.perfetto, json.dumps(make_trace(reviews)))
