"""tilery quantize: from a Hugging Face checkpoint to a folder of quantised weights."""

import argparse
import importlib.util
from pathlib import Path
from typing import Any

import tilery
from tilery._tools.cli import options
from tilery._tools.show.console import print_json, show, with_progress

_TOKENIZER_FILES = (
    "tokenizer_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "vocab.json",
    "vocab.txt",
)


def add_to(commands: options.Commands) -> None:
    parser = commands.add_parser(
        "quantize",
        help="quantise a transformers model's linear layers",
        description="Writes a folder that tilery.compat.transformers.load_quantized opens.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add("--bits", type=int, choices=(1, 2, 4), default=4, help="for each weight (default: 4)")
    add(
        "--group-size", type=options.positive, default=128, help="weights to a scale (default: 128)"
    )
    add("--head", action="store_true", help="quantise the output layer too")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="NAME",
        help="leave layers whose name ends so, such as mlp.down_proj; may be repeated",
    )
    options.add_threads(parser, default=None)
    parser.set_defaults(command=_quantize)


def _load(source: str) -> tuple[Any, Any]:
    import transformers
    from transformers.utils.hub import has_file

    from tilery._torch.checkpoint import WEIGHTS, blaming, model_class

    if Path(source, WEIGHTS).exists():
        raise tilery.Error(f"{source}: is quantised already; start from the float model")
    if Path(source).exists() and not Path(source, "config.json").is_file():
        raise tilery.Error(f"{source}: must be a folder with a config.json")
    logging: Any = transformers.logging
    logging.disable_progress_bar()
    with blaming(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        model, report = model_class(config).from_pretrained(
            source, dtype="auto", output_loading_info=True
        )
        if report["missing_keys"]:  # transformers would fill them with random numbers.
            raise tilery.Error(f"{min(report['missing_keys'])} is missing")
        has_tokenizer = any(has_file(source, name) for name in _TOKENIZER_FILES)
        load_tokenizer: Any = transformers.AutoTokenizer.from_pretrained
        return model, load_tokenizer(source, trust_remote_code=False) if has_tokenizer else None


def _quantize(args: argparse.Namespace) -> int:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise tilery.Error(
            "quantize: needs PyTorch and transformers; pip install torch transformers"
        )
    from tilery._torch.checkpoint import WEIGHTS, require_vacant, save_quantized
    from tilery._torch.layers import output_layers
    from tilery.nn import quantize_linears

    if args.threads:
        tilery.set_num_threads(args.threads)
    require_vacant(args.output)
    model, tokenizer = _load(args.model)
    names = quantize_linears(
        model,
        bits=args.bits,
        group_size=args.group_size,
        skip=args.skip + ([] if args.head else output_layers(model)),
        progress=lambda layers: with_progress(layers, str),
    )
    if not names:
        raise tilery.Error(f"{args.model}: has no linear layer to quantise")
    save_quantized(model, args.output, tokenizer)

    layers = [model.get_submodule(name).weight for name in names]
    weights = sum(layer.shape[0] * layer.shape[1] for layer in layers)
    summary = {
        "layers": len(names),
        "quantized_weights": weights,
        "bits_per_weight": 8 * sum(layer.nbytes for layer in layers) / weights,
        "float_weights": sum(parameter.numel() for parameter in model.parameters()),
        "file_bytes": (args.output / WEIGHTS).stat().st_size,
    }
    if args.json:
        print_json(summary)
    else:
        show(
            f"{len(names)} layers: {weights:,} weights at {summary['bits_per_weight']:.2f} bits; "
            f"{summary['float_weights']:,} others left as they were.",
            f"Wrote {args.output} ({summary['file_bytes'] / 1e6:.1f} MB of weights).",
        )
    return 0
