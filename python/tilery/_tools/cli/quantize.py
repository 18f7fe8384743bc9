"""tilery quantize: from a Hugging Face checkpoint to a folder of quantised weights."""

import argparse
import importlib.util
import sys
from pathlib import Path
from typing import Any

import tilery
from tilery._files.access import filling, require_vacant
from tilery._tools.cli import options
from tilery._tools.show.console import print_json, show


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "quantize",
        help="quantise a transformers model's linear layers",
        description="Writes a folder that transformers opens, once tilery.compat.transformers "
        "is imported.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add("--bits", type=int, choices=(1, 2, 4), default=4, help="for each weight (default: 4)")
    add(
        "--group-size", type=options.positive, default=128, help="weights to a scale (default: 128)"
    )
    add("--head", action="store_true", help="quantise the output layer or task head too")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="NAME",
        help="leave layers whose name ends so, such as mlp.down_proj; may be repeated",
    )
    options.add_threads(parser, default=None)
    parser.set_defaults(command=_quantize)


def _quieten_transformers() -> None:
    """The command says for itself what was not loaded. Bars are for terminals."""
    import transformers

    logging: Any = transformers.logging
    logging.set_verbosity_error()
    if not (sys.stderr and sys.stderr.isatty()):
        logging.disable_progress_bar()


def _quantize(args: argparse.Namespace) -> int:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise tilery.Error(
            "quantize: needs PyTorch and transformers; pip install torch transformers"
        )
    require_vacant(args.output)
    from tilery._tools.float_checkpoint import copy_other_files, locate, quantize_checkpoint
    from tilery.compat._hf.checkpoint import write_model
    from tilery.compat._hf.stored_layers import blaming
    from tilery.compat.transformers import TileryConfig
    from tilery.nn import LutLinear

    if args.threads:
        tilery.set_num_threads(args.threads)
    _quieten_transformers()
    settings = TileryConfig(args.bits, args.group_size, args.head, args.skip)
    with blaming(args.model):
        root = locate(args.model)
        model, unused = quantize_checkpoint(args.model, root, settings)
    layers = [layer.weight for layer in model.modules() if isinstance(layer, LutLinear)]
    if not layers:
        raise tilery.Error(f"{args.model}: has no linear layer to quantise")
    with filling(args.output) as draft, blaming(args.output):
        write_model(model, draft)
        file_bytes = sum(path.stat().st_size for path in draft.glob("*.safetensors"))
        other_forms = copy_other_files(root, draft)

    weights = sum(layer.shape[0] * layer.shape[1] for layer in layers)
    summary = {
        "layers": len(layers),
        "quantized_weights": weights,
        "bits_per_weight": 8 * sum(layer.nbytes for layer in layers) / weights,
        "float_weights": sum(parameter.numel() for parameter in model.parameters()),
        "file_bytes": file_bytes,
        "unused_tensors": unused,
        "folders_left_out": other_forms,
    }
    if args.json:
        print_json(summary)
        return 0
    show(
        f"{len(layers)} layers: {weights:,} weights at {summary['bits_per_weight']:.2f} bits; "
        f"{summary['float_weights']:,} others left as they were."
    )
    if unused:
        show(f"Left out, because {type(model).__name__} does not use them: {', '.join(unused)}.")
    if other_forms:
        show(f"Left out, as other forms of the float model: {', '.join(other_forms)}.")
    show(f"Wrote {args.output} ({file_bytes / 1e6:.1f} MB of weights).")
    return 0
