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
        help="quantise a transformers model",
        description="Writes a folder that transformers opens, once tilery.compat.transformers "
        "is imported. Then measures how far its outputs are from the float model's.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add(
        "--bits",
        type=int,
        choices=(1, 2, 3, 4, 5, 6, 8),
        default=4,
        help="for each weight (default: 4); embeddings and the output layer get 8",
    )
    add("--group-size", type=options.positive, default=32, help="weights to a scale (default: 32)")
    add("--head", action="store_true", help="give --bits to the output layer or task head too")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="NAME",
        help="leave layers whose name ends so, such as mlp.down_proj; may be repeated",
    )
    measuring = parser.add_mutually_exclusive_group().add_argument
    measuring(
        "--sample",
        type=Path,
        metavar="FILE",
        help="a text, a WAV file or a picture to measure on (default: a built-in text)",
    )
    measuring("--no-measure", action="store_true", help="do not run the two models")
    options.add_threads(parser, default=None)
    parser.set_defaults(command=_quantize)


def _quieten_transformers() -> None:
    """The command says for itself what was not loaded. Bars are for terminals."""
    import huggingface_hub
    import transformers

    logging: Any = transformers.logging
    logging.set_verbosity_error()
    huggingface_hub.logging.set_verbosity(logging.ERROR)
    if not (sys.stderr and sys.stderr.isatty()):
        logging.disable_progress_bar()


def _write_folder(args: argparse.Namespace, root: Path) -> dict[str, Any]:
    from tilery._tools.float_checkpoint import copy_other_files, quantize_checkpoint
    from tilery.compat._hf.checkpoint import write_model
    from tilery.compat._hf.narrowing import count_floats, packed_weights
    from tilery.compat._hf.stored_layers import blaming
    from tilery.compat.transformers import TileryConfig

    settings = TileryConfig(args.bits, args.group_size, args.head, args.skip)
    with blaming(args.model):
        model, unused = quantize_checkpoint(args.model, root, settings)
    if not (layers := packed_weights(model)):
        raise tilery.Error(f"{args.model}: has no linear layer to quantise")
    with filling(args.output) as draft, blaming(args.output):
        write_model(model, draft)
        file_bytes = sum(path.stat().st_size for path in draft.glob("*.safetensors"))
        other_forms = copy_other_files(root, draft)

    weights, floats = sum(layer.size().numel() for layer in layers), count_floats(model)
    return {
        "layers": len(layers),
        "quantized_weights": weights,
        "bits_per_weight": 8 * sum(layer.nbytes for layer in layers) / weights,
        "float_weights": floats,
        "file_bytes": file_bytes,
        "float16_bytes": 2 * (weights + floats),
        "unused_tensors": unused,
        "folders_left_out": other_forms,
    }


def _show_folder(summary: dict[str, Any], folder: Path, class_name: str) -> None:
    show(
        f"{summary['layers']} layers: {summary['quantized_weights']:,} weights at "
        f"{summary['bits_per_weight']:.2f} bits; {summary['float_weights']:,} others left in float."
    )
    if unused := summary["unused_tensors"]:
        show(f"Left out, because {class_name} does not use them: {', '.join(unused)}.")
    if other_forms := summary["folders_left_out"]:
        show(f"Left out, as other forms of the float model: {', '.join(other_forms)}.")
    size, share = summary["file_bytes"] / 1e6, summary["file_bytes"] / summary["float16_bytes"]
    show(f"Wrote {folder} ({size:.1f} MB of weights, {share:.0%} of float16).")


def _show_distance(summary: dict[str, Any], sample: object) -> None:
    distance = summary["distance"]
    if distance is None:
        show(f"The distance from the float model was not measured: {summary['not_measured']}.")
    elif "kl" in distance:
        show(
            f"KL from the float model: {distance['kl']:.4f}, over {distance['tokens']:,} tokens of "
            f"{sample}. The likeliest token is the same for {distance['same_top_token']:.0%}."
        )
    else:
        show(f"The output is {distance['relative_error']:.2%} from the float model's, on {sample}.")


def _quantize(args: argparse.Namespace) -> int:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise tilery.Error(
            "quantize: needs PyTorch and transformers; pip install torch transformers"
        )
    require_vacant(args.output)
    from tilery._tools.distance import measure
    from tilery._tools.float_checkpoint import locate
    from tilery._tools.samples import read_sample
    from tilery.compat._hf.checkpoint import model_class, read_config
    from tilery.compat._hf.stored_layers import blaming, reason_of

    if args.threads:
        tilery.set_num_threads(args.threads)
    _quieten_transformers()
    with blaming(args.model):
        root = locate(args.model)
        kind = model_class(read_config(root / "config.json"))
    sample = None if args.sample is None else read_sample(kind, args.sample)
    summary = _write_folder(args, root)
    summary.update(distance=None, not_measured=None)
    if not args.json:
        _show_folder(summary, args.output, kind.__name__)

    try:  # The folder is good even if the model cannot be run here.
        if args.no_measure:
            raise tilery.Error("--no-measure was given")
        summary["distance"] = measure(
            args.model, root, args.output, sample, summary["float16_bytes"]
        )
    except Exception as error:
        summary["not_measured"] = reason_of(error).rstrip(".")
    if args.json:
        print_json(summary)
    else:
        _show_distance(summary, args.sample or "the built-in text")
    return 0
