"""tilery path: where a C or C++ project finds the library."""

import argparse

from tilery._files.libraries import PACKAGE
from tilery._tools.cli import options
from tilery._tools.show.console import print_json, show


def add_to(commands: options.Commands) -> None:
    summary = "print the folder for CMAKE_PREFIX_PATH"
    parser = commands.add_parser("path", help=summary, description=summary)
    parser.add_argument("--pkg-config", action="store_true", help="the one for PKG_CONFIG_PATH")
    parser.set_defaults(command=_path)


def _path(args: argparse.Namespace) -> int:
    folder = str(PACKAGE / "lib/pkgconfig" if args.pkg_config else PACKAGE)
    if args.json:
        print_json({"path": folder})
    else:
        show(folder)
    return 0
