"""tilery targets: what can be planned for, and what this machine runs."""

import argparse

from tilery import _core
from tilery._tools.cli import options
from tilery._tools.show.console import new_table, print_json, show
from tilery._tools.show.review import ASCEND_MEMORIES


def add_to(commands: options.Commands) -> None:
    summary = "list the targets, and this machine's kernels"
    commands.add_parser("targets", help=summary, description=summary).set_defaults(command=_list)


def _list(args: argparse.Namespace) -> int:
    host, *chips = _core.targets()
    isas = _core.supported_isas()
    kernels = _core.runnable_kernels()
    gpus = _core.gpu_targets()
    cards = [_core.complete_target({"target": f"cuda:{i}"}) for i in range(_core.gpu_count())]
    if args.json:
        print_json(
            {
                "targets": [host, *chips],
                "gpu_targets": gpus,
                "gpus": cards,
                "kernels": isas,
                "active_kernel": host["isa"],
                "operator_kernels": kernels,
            }
        )
        return 0
    keys = [
        "name",
        "cube_cores",
        "vector_cores",
        *(f"{memory}_bytes" for memory in ASCEND_MEMORIES),
    ]
    headings = ["target", *(">" + key.replace("_", " ") for key in keys[1:])]
    table = new_table(headings, ([str(chip[key]) for key in keys] for chip in chips))
    show(
        table,
        "",
        "GPUs to plan for: " + ", ".join(gpu["name"] for gpu in gpus),
        *(
            f"cuda:{i}: {card['name']}, {card['cores']} multiprocessors"
            for i, card in enumerate(cards)
        ),
        "",
        f"host: {host['cores']} cores, L1 {host['l1_bytes'] >> 10} KiB, "
        f"L2 {host['l2_bytes'] >> 10} KiB, L3 {host['shared_cache_bytes'] >> 20} MiB",
        f"instruction sets: {', '.join(isas)} (using {host['isa']}; set TILERY_ISA to choose)",
        "",
        "kernels that this machine runs:",
        *(f"{calls}: {', '.join(names)}" for calls, names in kernels.items()),
    )
    return 0
