"""tilery selftest: whether this machine's GPU gives the CPU's answers."""

import argparse

from tilery._tools.cli import options
from tilery._tools.show.console import new_table, print_json, show, with_progress


def add_to(commands: options.Commands) -> None:
    summary = "compare every CUDA kernel with the CPU's, on this machine's GPU"
    commands.add_parser("selftest", help=summary, description=summary).set_defaults(command=_test)


def _test(args: argparse.Namespace) -> int:
    card = options.require_gpu("selftest")
    from tilery._tools.selftest import cases

    results = [(case, case.error()) for case in with_progress(cases(), lambda case: case.name)]
    failed = [case.name for case, error in results if not error <= case.tolerance]
    if args.json:
        listed = [{"name": c.name, "error": e, "tolerance": c.tolerance} for c, e in results]
        print_json({"gpu": card, "ok": not failed, "failed": failed, "cases": listed})
    else:
        rows = (
            [
                case.name,
                f"{error:.1e}" if error else "exact",
                "FAILED" if case.name in failed else "ok",
            ]
            for case, error in results
        )
        verdict = f"{len(results) - len(failed)} of {len(results)} cases passed on {card['name']}"
        show(new_table(["case", ">difference", "result"], rows), verdict)
    return 1 if failed else 0
