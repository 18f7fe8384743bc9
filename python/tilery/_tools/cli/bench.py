"""tilery bench: each workload planned, checked, compared with the reference, and timed."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tilery
from tilery import _core
from tilery._tools.bench import ascend, llama
from tilery._tools.bench.measure import ROUNDS, Bench
from tilery._tools.bench.report import check_plot_path, make_table, write_plot
from tilery._tools.bench.workload import Workload
from tilery._tools.cli import options
from tilery._tools.operators import OPERATORS
from tilery._tools.operators._record import FileFlag
from tilery._tools.show.console import new_table, print_json, show, with_progress

_GENERATED = {name: op.workloads for name, op in OPERATORS.items()} | {"ascend": ascend.generated}
_FILE_FLAGS = {name: op.files for name, op in OPERATORS.items() if op.files}


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "bench",
        help="time the operators against this machine's ceilings",
        description="Times a few workloads of each operator, or all those of the one named; "
        "or, if any files are given, those instead.",
    )
    add = parser.add_argument
    names = [*_GENERATED, "llama"]
    add("op", nargs="?", choices=names, metavar="OP", help=", ".join(names))
    add("model", nargs="?", type=Path, metavar="MODEL", help="for llama: a GGUF file")
    for flag in _FILE_FLAGS.values():
        add(f"--{flag.name}", type=Path, action="append", metavar="FILE", help=flag.help)
        if flag.add_options:
            flag.add_options(parser)
    add("--only", default="", metavar="TEXT", help="just the workloads with this in their name")
    turns = f"the best of this many counts (default: {ROUNDS}; for llama, {llama.TURNS})"
    add("--turns", type=options.positive, help=turns)
    add("--gpu", action="store_true", help="time the CUDA kernels instead; needs PyTorch")
    add("--peers", action="store_true", help="also time the peers that are installed")
    options.add_output(parser, "--plot", help="draw a chart: .png, .svg or .pdf")
    options.add_threads(parser, default=None, meaning="1; for llama, its own choice")
    parser.set_defaults(command=_bench)


def _from_files(args: argparse.Namespace) -> list[Workload]:
    workloads = []
    for op, flag in _FILE_FLAGS.items():
        if not (paths := getattr(args, flag.name)):
            continue
        if args.op not in (None, op):
            borrowed = OPERATORS[args.op].borrowed_files if args.op in OPERATORS else {}
            if flag.name not in borrowed:
                raise tilery.Error(f"bench: --{flag.name} is for {op}, not {args.op}")
            flag = FileFlag(flag.name, flag.help, borrowed[flag.name])
        if not (read := flag.gpu_workloads if args.gpu else flag.workloads):
            raise tilery.Error(f"bench: --gpu does not go with --{flag.name}")
        workloads += read(paths, args)
    return workloads


def _generated(args: argparse.Namespace) -> list[Workload]:
    if not args.gpu:
        if args.op:
            return _GENERATED[args.op]()
        return [w for generate in _GENERATED.values() for w in generate() if w.in_tour]
    if args.op not in (None, *OPERATORS):
        raise tilery.Error(f"bench: --gpu does not go with {args.op}")
    chosen = [op for name, op in OPERATORS.items() if args.op in (None, name)]
    return [w for op in chosen for w in op.gpu_workloads()]


def _workloads(args: argparse.Namespace) -> list[Workload]:
    """Reads every file before anything is timed, so that a bad one is refused at once."""
    offered = _from_files(args) or _generated(args)
    workloads = [w for w in offered if args.only in f"{w.op} {w.name}"]
    if args.only and not workloads:
        raise tilery.Error(f"bench: --only is {args.only!r}, but no workload's name holds that")
    return workloads


def _bench_llama(args: argparse.Namespace) -> int:
    if args.op != "llama":
        raise tilery.Error(f"bench: {args.op} takes no file, but {args.model} was given")
    if args.model is None:
        raise tilery.Error("bench: llama needs a model, as in `tilery bench llama MODEL.gguf`")
    for flag in (*(flag.name for flag in _FILE_FLAGS.values()), "only", "gpu", "plot"):
        if getattr(args, flag):
            raise tilery.Error(f"bench: --{flag} does not go with llama")
    found = llama.compare(args.model, args.threads, args.turns or llama.TURNS)
    if args.json:
        speeds = {"stock": found.stock._asdict(), "tilery": found.tilery._asdict()}
        print_json(found._asdict() | speeds)
        return 0
    steps = (f"prompt of {llama.PROMPT_TOKENS}", "decode after it")
    rows = [
        (step, f"{stock:.1f}", f"{ours:.1f}", f"{ours / stock:.2f}x")
        for step, stock, ours in zip(steps, found.stock, found.tilery, strict=True)
    ]
    show(
        f"{found.host}, {found.threads} thread{'s' * (found.threads > 1)}; tilery {found.note}",
        new_table(["tokens a second", ">stock", ">with tilery", ">speed-up"], rows),
    )
    return 0


def _bench(args: argparse.Namespace) -> int:
    if args.op == "llama" or args.model:
        return _bench_llama(args)
    args.threads = args.threads or 1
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
