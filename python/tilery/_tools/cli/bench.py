"""tilery bench: each workload planned, checked, compared with the reference, and timed."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tilery
from tilery import _core
from tilery._tools.bench import (
    ascend,
    attention,
    dispatch_layout,
    feeds_repeat,
    lut_matmul,
    sparse_conv3d,
)
from tilery._tools.bench.measure import ROUNDS, Bench
from tilery._tools.bench.report import check_plot_path, make_table, write_plot
from tilery._tools.bench.workload import Workload
from tilery._tools.cli import options
from tilery._tools.show.console import print_json, show, with_progress

_GENERATED = {
    "attention": attention.generated,
    "lut_matmul": lut_matmul.generated,
    "sparse_conv3d": sparse_conv3d.generated,
    "dispatch_layout": dispatch_layout.generated,
    "feeds_repeat": feeds_repeat.generated,
    "ascend": ascend.generated,
}

# Each flag's operator, and what its files hold.
_FILE_FLAGS = {
    "trace": ("attention", "request lengths: CSV or JSONL with a column input_tokens"),
    "weights": ("lut_matmul", "a model's weights: .safetensors"),
    "cloud": ("sparse_conv3d", "points: .bin of float32, .npy, .pcd or .ply"),
    "routing": ("dispatch_layout", "expert ids: CSV or JSONL with columns e0, e1, ..."),
}


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "bench",
        help="time the operators against this machine's ceilings",
        description="Times a few workloads of each operator, or all those of the one named; "
        "or, if any files are given, those instead.",
    )
    parser.add_argument(
        "op", nargs="?", choices=list(_GENERATED), metavar="OP", help=", ".join(_GENERATED)
    )
    for flag, (_, text) in _FILE_FLAGS.items():
        parser.add_argument(
            f"--{flag}", type=Path, action="append", default=[], metavar="FILE", help=text
        )
    add = parser.add_argument
    add("--voxel-size", type=float, default=0.05, help="in a cloud's units (default: 0.05)")
    add("--cloud-columns", type=options.positive, help=options.COLUMNS_HELP)
    add("--num-experts", type=options.positive, help="for --routing (default: enough for its ids)")
    add("--num-ranks", type=options.positive, default=8, help="for --routing (default: 8)")
    add("--only", default="", metavar="TEXT", help="just the workloads with this in their name")
    add("--turns", type=options.positive, help=f"the best of this many counts (default: {ROUNDS})")
    add("--gpu", action="store_true", help="time the CUDA kernels instead; needs PyTorch")
    add("--peers", action="store_true", help="also time the peers that are installed")
    options.add_output(parser, "--plot", help="draw a chart: .png, .svg or .pdf")
    options.add_threads(parser, default=1)
    parser.set_defaults(command=_bench)


def _gpu_groups(args: argparse.Namespace) -> list[list[Workload]]:
    from tilery._tools.bench.gpu import attention, lut_matmul, rows, sparse_conv3d

    generated = {
        "attention": attention.generated,
        "lut_matmul": lut_matmul.generated,
        "sparse_conv3d": sparse_conv3d.generated,
        "dispatch_layout": rows.routing,
        "feeds_repeat": rows.repeats,
    }
    if args.trace or args.weights or args.routing or args.op == "ascend":
        raise tilery.Error("bench: --gpu goes with the five operators, and of files only --cloud")
    if args.cloud:
        return [sparse_conv3d.from_clouds(args.cloud, args.cloud_columns, args.voxel_size)]
    return [generate() for op, generate in generated.items() if args.op in (None, op)]


def _cpu_groups(args: argparse.Namespace) -> list[list[Workload]]:
    groups = [
        *map(attention.from_trace, args.trace),
        *map(lut_matmul.from_checkpoint, args.weights),
        *(
            [sparse_conv3d.from_clouds(args.cloud, args.cloud_columns, args.voxel_size)]
            if args.cloud
            else []
        ),
        *(dispatch_layout.from_routing(p, args.num_experts, args.num_ranks) for p in args.routing),
    ]
    if not groups and args.op:
        groups = [_GENERATED[args.op]()]
    elif not groups:
        groups = [[w for w in generate() if w.in_tour] for generate in _GENERATED.values()]
    return groups


def _workloads(args: argparse.Namespace) -> list[Workload]:
    """Reads every file before anything is timed, so that a bad one is refused at once."""
    for flag, (op, _) in _FILE_FLAGS.items():
        if getattr(args, flag) and args.op not in (None, op):
            raise tilery.Error(f"bench: --{flag} is for {op}, not {args.op}")
    groups = _gpu_groups(args) if args.gpu else _cpu_groups(args)
    workloads = [w for group in groups for w in group if args.only in f"{w.op} {w.name}"]
    if args.only and not workloads:
        raise tilery.Error(f"bench: --only is {args.only!r}, but no workload's name holds that")
    return workloads


def _bench(args: argparse.Namespace) -> int:
    if args.plot:
        check_plot_path(args.plot)
    tilery.set_num_threads(args.threads)
    about: dict[str, Any] = {"version": tilery.__version__, "threads": args.threads}
    bench: Bench
    if args.gpu:
        card = options.require_gpu("bench")
        from tilery._tools.bench.gpu.measure import GpuBench

        bench = GpuBench(card, with_peers=args.peers, turns=args.turns)
        about |= {"isa": card["isa"], "gpu": card["name"]}
    else:
        bench = Bench(with_peers=args.peers, turns=args.turns)
        about |= {"isa": _core.active_isa()}
    workloads = _workloads(args)
    results = list(map(bench.measure, with_progress(workloads, lambda w: f"{w.op} {w.name}")))

    machine = about.get("gpu", f"{args.threads} thread{'s' * (args.threads > 1)}")
    title = f"{machine}, {about['isa']}, best of {bench.turns} turns"
    if args.json:
        print_json(about | {"results": [asdict(result) for result in results]})
    else:
        notes = [f"{r.op} {r.workload}: {finding}" for r in results for finding in r.findings]
        if args.peers and not any(result.peers for result in results):
            notes.append("No peer for these workloads is installed; `pip install torch` adds one.")
        show(title, make_table(results), *notes)
    if args.plot:
        write_plot(results, args.plot, title)
    return 0 if all(result.ok for result in results) else 1
