"""Flags that several commands share, and flags made from a function's signature."""

import argparse
import importlib.util
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, get_args

from tilery import _core
from tilery._core import Error
from tilery._files.access import parse_json, read_text
from tilery._tools.show.console import write

if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[Any]
else:
    Commands = Any

TARGET_HELP = "a name from `tilery targets`, a platform .ini file or a .json file"
PROBLEM_HELP = "a JSON object with the keys of docs/ascend.md, or a file that holds one"
COLUMNS_HELP = "floats to a point of a .bin (default: 4; 3 in .xyz.bin; 5 in .pcd.bin)"

_MAX_LIST = 1 << 20

# What the flags made from signatures mean, where the name does not say it all.
_HELP = {
    "q_lens": "each request's queries, as in 512,1,1 or 512,15x1",
    "kv_lens": "each request's keys",
    "kv_starts": "each request's first visible key",
    "kv_origins": "the key that is each request's first token (default: its first visible key)",
    "invariant": "give each token the bits that it has when it is decoded alone",
    "shared_prefix": "how many first keys all requests have in the same pages",
    "causal": "alone for a bottom-right diagonal, or top_left",
    "window": "LEFT,RIGHT keys beside the diagonal; -1 for no limit",
    "group": "gN,gK: the weights that share a table",
    "kernel_size": "one size, or D,H,W",
    "spatial_shape": "the grid's D,H,W",
    "out_spatial_shape": "the output grid's B,D,H,W",
    "uneven": "a table will place the experts, so they need not divide among the ranks",
    "repeats": "each row's count; a plan needs them only for --compare and --replay",
    "cloud": "a point cloud: .bin, .npy, .pcd or .ply (default: a simulated scan)",
    "cloud_columns": COLUMNS_HELP,
}


class Parser(argparse.ArgumentParser):
    """Every level of the command line takes --json, and reports a mistake in one line."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-[0-9.]")  # So that -1,0 is a value.
        self.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON"
        )

    def error(self, message: str) -> NoReturn:
        raise Error(f"{message} (see `{self.prog} --help`)")

    def _print_message(self, message: str, file: object = None) -> None:
        write(message)  # Help and the version. argparse would hide a failure to print them.


def positive(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def named_range(text: str) -> tuple[str, range]:
    match = re.fullmatch(r"(\w+)=([0-9]{1,18})(?::([0-9]{1,18})(?::([1-9][0-9]{0,17}))?)?", text)
    values = match and range(int(match[2]), int(match[3] or match[2]) + 1, int(match[4] or 1))
    if not match or not values:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=LOW[:HIGH[:STEP]] with LOW <= HIGH")
    return match[1], values


# C++ checks every other value.
_TYPES = {"cloud": Path, "cloud_columns": positive, "voxel_size": float}


def value(text: str) -> Any:
    """A number, a truth value, a list such as 512,15x1 (512, then fifteen 1s), or else a word."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    items = [re.fullmatch(r"\s*(?:([0-9]+)x)?(-?[0-9]+)\s*", item) for item in text.split(",")]
    runs = [(int(item[1] or 1), int(item[2])) for item in items if item]
    if len(runs) < len(items):
        try:
            return list(map(float, text.split(","))) if "," in text else float(text)
        except ValueError:
            return text
    if sum(count for count, _ in runs) > _MAX_LIST:
        raise argparse.ArgumentTypeError(f"a list may have at most {_MAX_LIST:,} entries")
    numbers = [number for count, number in runs for _ in range(count)]
    return numbers if "," in text or "x" in text else numbers[0]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def keywords_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "target"}


def add_flags(parser: argparse.ArgumentParser, function: Callable[..., Any]) -> None:
    """A flag for each keyword-only parameter. Those not given are absent from the result."""
    for name, parameter in keywords_of(function).items():
        default = parameter.default
        options: dict[str, Any] = {"type": _TYPES.get(name, value)}
        if isinstance(default, bool) or bool in get_args(parameter.annotation):
            options |= {"nargs": "?", "const": True}
        notes = [_HELP.get(name, "")]
        if default is not None:
            notes.append("(required)" if default is parameter.empty else f"(default: {default})")
        parser.add_argument(
            flag_of(name), default=argparse.SUPPRESS, help=" ".join(notes), **options
        )


def given_flags(args: argparse.Namespace, function: Callable[..., Any]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in keywords_of(function) if name in args}


def missing_from(
    arguments: dict[str, Any], function: Callable[..., Any]
) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.default is p.empty and p.name not in arguments]


def add_output(parser: argparse.ArgumentParser, *flags: str, **options: Any) -> None:
    """A flag that names a file to write. It is checked before the command starts."""
    name = parser.add_argument(*flags, type=Path, metavar="FILE", **options).dest
    parser.set_defaults(outputs=[*(parser.get_default("outputs") or []), name])


def add_threads(
    parser: argparse.ArgumentParser, default: int | None = None, meaning: str = "all"
) -> None:
    text = f"how many threads to use (default: {default or meaning})"
    parser.add_argument("--threads", type=positive, default=default, metavar="N", help=text)


def add_no_repair(parser: argparse.ArgumentParser) -> None:
    text = "take the vendor rule's own record, faults and all"
    parser.add_argument("--no-repair", dest="repair", action="store_false", help=text)


def read_problem(text_or_path: str) -> Any:
    if text_or_path.lstrip().startswith("{"):
        return parse_json(text_or_path, "--problem")
    return parse_json(read_text(Path(text_or_path)), text_or_path)


def require_gpu(command: str) -> dict[str, Any]:
    """The first GPU as a target, if both tilery and PyTorch can use it."""
    card = _core.complete_target({"target": "cuda"})
    if not (
        importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available()
    ):
        raise Error(f"{command}: this needs a PyTorch that was built for CUDA")
    return card
