"""A quantised transformers model as a folder: written whole, and read strictly."""

import json
import tempfile
import threading
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

import tilery
from tilery._files.access import filling, parse_json, read_text
from tilery.compat._hf.quantizer import METHOD, TileryConfig, lending_quantizer
from tilery.compat._hf.stored_layers import blaming, list_tensors, read_tensor

# Release 0.1 wrote this file, and no quantization_config.
FIRST_WEIGHTS = "tilery.safetensors"

# from_pretrained sets and restores state of the whole process, which two at once would leave set.
_loading = threading.Lock()


def model_class(config: Any) -> Any:
    """Only transformers' own: no code from a checkpoint is ever run."""
    name = (config.architectures or [None])[0]
    found = getattr(transformers, name, None) if name else transformers.MODEL_MAPPING[type(config)]
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise tilery.Error(f"transformers has no model class {name}")
    return found


def quantization_of(config: Any) -> dict[str, Any]:
    """What a config says of the format of its weights, with a "quant_method". Empty for floats."""
    for part in (config, config.get_text_config(decoder=True)):
        for key in ("quantization_config", "compression_config", "quantization"):
            if isinstance(settings := getattr(part, key, None), dict) and settings:
                method = settings.get("quant_method", f"what its {key} describes")
                return settings | {
                    "quant_method": method.lower() if isinstance(method, str) else method
                }
    return {}


def write_model(model: Any, draft: Path) -> None:
    with lending_quantizer(model):
        model.save_pretrained(draft)
    for path in draft.glob("*.safetensors"):  # They are made private.
        path.chmod((draft / "config.json").stat().st_mode)


def save_quantized(model: Any, folder: str | PathLike[str], tokenizer: Any = None) -> None:
    """Saves a quantised model as `save_pretrained` does, but whole or not at all.

    Args:
        model: A transformers model with quantised layers.
        folder: A new or empty folder.
        tokenizer: Saved beside the model, if it is given.

    Raises:
        tilery.Error: If the folder holds files already, or cannot be written.
    """
    with filling(Path(folder)) as draft, blaming(folder):
        write_model(model, draft)
        if tokenizer is not None:
            tokenizer.save_pretrained(draft)


def read_config(path: Path) -> Any:
    text = read_text(path)
    parse_json(text, path, last_key_wins=True)
    # From a copy, because transformers trips over the byte order mark that some editors add.
    with tempfile.TemporaryDirectory() as scratch, blaming(path):
        Path(scratch, path.name).write_text(text, "utf-8")
        return transformers.AutoConfig.from_pretrained(scratch, trust_remote_code=False)


def _read_generation_config(path: Path, owner: Any) -> Any:
    """transformers would pass over a damaged one."""
    if not path.exists():
        return None
    settings = parse_json(read_text(path), path, last_key_wins=True)
    with blaming(path):
        kind = getattr(owner, "generation_config_class", transformers.GenerationConfig)
        return kind.from_dict(settings)


def _read_aliases(path: Path) -> dict[str, str]:
    """Each tied tensor's name in a file of release 0.1, and the name that it is stored under."""
    with blaming(path), safetensors.safe_open(path, "pt") as file:
        metadata, names = file.metadata() or {}, file.keys()
        if (found := metadata.get("tilery_format")) != "1":
            raise tilery.Error(f"tilery_format is {found}, but this release reads format 1")
        aliases: dict[str, str] = json.loads(metadata.get("aliases", "{}"))
        for alias, name in aliases.items():
            if name not in names:
                raise tilery.Error(f"{alias} is tied to {name}, which is missing")
        return aliases


def _holds_stored_arrays(path: Path) -> bool:
    """As `save_pretrained` wrote them under release 0.1, with no word in the config."""
    with blaming(path), safetensors.safe_open(path, "pt") as file:
        return {"codes", "layout"} <= {name.rpartition(".")[2] for name in file.keys()}  # noqa: SIM118


def _prefer_our_attention(model: Any) -> None:
    """A model that flash-attn can serve has no biases in its scores, whatever its input."""
    if model._supports_flash_attn and model._can_set_attn_implementation():
        with suppress(tilery.Error):  # A model that is refused keeps the attention that it had.
            model.set_attn_implementation("tilery")


def load_quantized(
    folder: str | PathLike[str],
    *,
    dtype: torch.dtype = torch.float32,
    attn_implementation: str | None = None,
) -> Any:
    """Loads a quantised model as `from_pretrained` does, but refuses a missing or a stray tensor.

    No code from the checkpoint is run.

    Args:
        folder: tilery's own checkpoint, or one of GPTQ, AWQ or compressed-tensors.
        dtype: That of the activations, and of the parameters that were not quantised.
        attn_implementation: As in transformers. The default is tilery's if that suits the model,
            and otherwise transformers' choice.

    Returns:
        The transformers model. Its parameters require no gradients.

    Raises:
        tilery.Error: If the folder holds no quantised model, a file is damaged, or a tensor is
            missing, stray or of the wrong shape.
    """
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise tilery.Error(f"load_quantized: dtype is {dtype!r}, but must be a float torch.dtype")
    source = folder = Path(folder)
    config = read_config(folder / "config.json")
    aliases, options = {}, {}
    if not quantization_of(config) and (beside := folder / "quantize_config.json").is_file():
        with blaming(beside):  # Where early releases of AutoGPTQ kept their settings.
            config.quantization_config = {"quant_method": "gptq"} | parse_json(
                read_text(beside), beside
            )
    settings = quantization_of(config)
    if settings and settings["quant_method"] != METHOD and not (folder / FIRST_WEIGHTS).is_file():
        options["quantization_config"] = TileryConfig()  # Even if its makers' package is installed.
    elif settings.get("quant_method") != METHOD:
        if (folder / FIRST_WEIGHTS).is_file():
            aliases = _read_aliases(source := folder / FIRST_WEIGHTS)
            config.transformers_weights = FIRST_WEIGHTS
        elif not any(map(_holds_stored_arrays, folder.glob("*.safetensors"))):
            raise tilery.Error(f"{folder}: holds no quantised model; `tilery quantize` writes one")
        config.quantization_config = {"quant_method": METHOD, "embedding_bits": None}
    with blaming(source):
        kind = model_class(config)
    generation_config = _read_generation_config(folder / "generation_config.json", kind)

    with _loading, blaming(source):
        model, report = kind.from_pretrained(
            folder,
            config=config,
            generation_config=generation_config,
            dtype=dtype,
            attn_implementation=attn_implementation,
            ignore_mismatched_sizes=True,  # They are refused below, by name.
            output_loading_info=True,
            **options,
        )
        missing = set(report["missing_keys"])
        entries = list_tensors([source])
        tied = {alias: read_tensor(entries, aliases[alias]) for alias in missing & aliases.keys()}
        if tied:
            model.load_state_dict(tied, strict=False)
        require_whole(report | {"missing_keys": missing - tied.keys()})
        if report["unexpected_keys"]:
            raise tilery.Error(f"{min(report['unexpected_keys'])} is not a part of this model")
    if attn_implementation is None:
        _prefer_our_attention(model)
    vars(model.config).pop("transformers_weights", None)
    return model.requires_grad_(False)


def require_whole(report: dict[str, Any]) -> None:
    """transformers fills what it could not load with random numbers."""
    if report["missing_keys"]:
        raise tilery.Error(f"{min(report['missing_keys'])} is missing")
    if report["mismatched_keys"]:
        name, found, wanted = min(report["mismatched_keys"])
        raise tilery.Error(
            f"size mismatch for {name}: it is {list(found)}, but the config says {list(wanted)}"
        )
