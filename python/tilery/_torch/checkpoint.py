"""A quantised transformers model as a folder. docs/quantize.md gives the format."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import transformers

import tilery
from tilery._files.access import naming, parse_json, read_text
from tilery._torch.layers import ARRAYS, is_linear, swap, weight_of
from tilery.nn import LutLinear

FORMAT = "1"
WEIGHTS = "tilery.safetensors"


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """transformers and safetensors raise all kinds of errors for what they cannot read."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:400] or type(error).__name__
        raise tilery.Error(f"{source}: {reason}") from error


def model_class(config: Any) -> Any:
    """Only transformers' own: no code from a checkpoint is ever run."""
    name = (config.architectures or [None])[0]
    found = getattr(transformers, name, None) if name else transformers.MODEL_MAPPING[type(config)]
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise tilery.Error(f"transformers has no model class {name}")
    return found


def require_vacant(folder: Path) -> None:
    with naming(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise tilery.Error(f"{folder}: already exists; name a new or an empty folder")
        if not next(path for path in folder.resolve().parents if path.exists()).is_dir():
            raise tilery.Error(f"{folder}: a file is in the way of this path")


def _without_aliases(model: torch.nn.Module) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Tied weights are stored once, under the first of their names."""
    tensors, aliases = {}, {}
    first_names: dict[object, str] = {}
    for name, tensor in model.state_dict().items():
        key = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
        if first_names.setdefault(key, name) == name or tensor.numel() == 0:
            tensors[name] = tensor.contiguous()
        else:
            aliases[name] = first_names[key]
    return tensors, aliases


def save_quantized(model: Any, folder: str | PathLike[str], tokenizer: Any = None) -> None:
    """Writes a model with `LutLinear` layers to a new or empty folder, whole or not at all."""
    folder = Path(folder)
    require_vacant(folder)
    tensors, aliases = _without_aliases(model)
    for name, layer in model.named_modules():
        if isinstance(layer, LutLinear) and f"{name}.scales" not in tensors:
            # The file always has scales, so that their loss cannot go unnoticed.
            groups = tensors[f"{name}.tables"].shape[1]
            tensors[f"{name}.scales"] = torch.ones(layer.out_features, groups, dtype=torch.bfloat16)
    config = type(model.config).from_dict(model.config.to_dict())
    config.architectures = [type(model).__name__]
    real = folder.resolve()
    with naming(folder):
        real.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".tilery-") as scratch:
            draft = Path(scratch, "model")
            with blaming(folder):
                for part in (config, getattr(model, "generation_config", None), tokenizer):
                    if part is not None:
                        part.save_pretrained(draft)
                metadata = {"tilery_format": FORMAT, "aliases": json.dumps(aliases)}
                safetensors.torch.save_file(tensors, draft / WEIGHTS, metadata)
            (draft / WEIGHTS).chmod((draft / "config.json").stat().st_mode)  # It is made private.
            draft.replace(real)


def _read_state(path: Path, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if (found := metadata.get("tilery_format")) != FORMAT:
            raise tilery.Error(f"tilery_format is {found}, but this release reads format {FORMAT}")
        state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    for name, tensor in state.items():
        layer, _, last = name.rpartition(".")
        if tensor.is_floating_point() and not (last == "scales" and f"{layer}.codes" in state):
            # A parameter, so that all of its aliases become the same one.
            state[name] = torch.nn.Parameter(tensor.to(dtype), requires_grad=False)
    for alias, name in json.loads(metadata.get("aliases", "{}")).items():
        if name not in state:
            raise tilery.Error(f"{alias} is tied to {name}, which is missing")
        state[alias] = state[name]
    return state


def _best_attention(config: Any) -> str | None:
    """A model that flash-attn can serve has no biases in its scores, so tilery can too."""
    kind = model_class(config)
    return "tilery" if kind._supports_flash_attn and kind._can_set_attn_implementation() else None


def _skeleton(config: Any, **options: Any) -> Any:
    """The model with its buffers computed, but no memory for its parameters."""

    def on_meta(module: torch.nn.Module, name: str, value: torch.Tensor) -> Any:
        return torch.nn.Parameter(value.to("meta"), requires_grad=False)

    hook = torch.nn.modules.module.register_module_parameter_registration_hook(on_meta)
    try:
        return model_class(config)._from_config(config, **options)
    finally:
        hook.remove()


def _fill(model: Any, state: dict[str, torch.Tensor]) -> None:
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if not is_linear(layer) or f"{name}.codes" not in state:
            continue
        arrays = {key: state.pop(f"{name}.{key}") for key in ARRAYS if f"{name}.{key}" in state}
        if "scales" not in arrays:
            raise tilery.Error(f"{name}.scales is missing")
        with blaming(name):
            weights = tilery.lut_from_arrays(arrays)
        if weights.shape != (wanted := tuple(weight_of(layer).shape)):
            raise tilery.Error(f"{name} has shape {weights.shape}, but the config says {wanted}")
        swap(model, name, LutLinear(weights, layer.bias))
    missing, unexpected = model.load_state_dict(state, strict=False, assign=True)
    absent = [name for name in missing if not name.endswith(".codes")]
    if absent or unexpected:
        problem = "is missing" if absent else "is not a part of this model"
        raise tilery.Error(f"{(absent or unexpected)[0]} {problem}")


def load_quantized(
    folder: str | PathLike[str],
    *,
    dtype: torch.dtype = torch.float32,
    attn_implementation: str | None = None,
) -> Any:
    """The model that `tilery quantize` or `save_quantized` wrote, ready for inference.

    `dtype` is that of the activations, and of the parameters that were not quantised.
    The default attention is tilery's if that suits the model, and otherwise transformers' choice.
    """
    if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise tilery.Error(f"load_quantized: dtype is {dtype!r}, but must be a float torch.dtype")
    folder = Path(folder)
    if not (folder / WEIGHTS).is_file():
        raise tilery.Error(f"{folder / WEIGHTS}: no such file; `tilery quantize` writes one")
    with blaming(folder / WEIGHTS):
        state = _read_state(folder / WEIGHTS, dtype)
    settings = parse_json(read_text(folder / "config.json"), folder / "config.json")
    with blaming(folder / "config.json"):
        config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
        attention = attn_implementation or _best_attention(config)
        model = _skeleton(config, dtype=dtype, attn_implementation=attention)
    with blaming(folder / WEIGHTS):
        _fill(model, state)
    if (path := folder / "generation_config.json").exists():
        settings = parse_json(read_text(path), path)
        with blaming(path):
            model.generation_config = transformers.GenerationConfig.from_dict(settings)
    return model.eval()
