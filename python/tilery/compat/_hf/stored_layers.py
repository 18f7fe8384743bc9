"""Quantised layers in a transformers checkpoint. docs/quantize.md gives the format."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch

import tilery
from tilery._core import lut_array_names
from tilery._torch.lut_linear import LutLinear

# Release 0.1 wrote no count, and this many arrays for every layer.
_FIRST_ARRAY_COUNT = 4


class Entry(NamedTuple):
    path: Path
    dtype: str  # As safetensors spells it.


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """transformers and safetensors raise all kinds of errors for what they cannot read."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:400] or type(error).__name__
        raise tilery.Error(
            reason if reason.startswith(f"{source}") else f"{source}: {reason}"
        ) from error


def list_tensors(files: Iterable[str]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path in (Path(file) for file in files if str(file).endswith(".safetensors")):
        with blaming(path), safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            entries |= {name: Entry(path, file.get_slice(name).get_dtype()) for name in names}
    return entries


def read_tensor(path: Path, name: str) -> torch.Tensor:
    with safetensors.safe_open(path, "pt") as file:
        tensor: torch.Tensor = file.get_tensor(name).clone()  # It was a view of the file.
        return tensor


def read_layer(entries: dict[str, Entry], name: str, shape: tuple[int, ...]) -> tilery.LutWeights:
    keys = {array: key for array in lut_array_names if (key := f"{name}.{array}") in entries}
    with blaming(next(entries[key].path for key in keys.values())):
        count = _FIRST_ARRAY_COUNT
        if counter := entries.get(f"{name}.weight"):
            count = int(read_tensor(counter.path, f"{name}.weight"))
        absent = [array for array in lut_array_names if array not in keys]
        if absent and len(keys) < count:
            raise tilery.Error(f"{name}.{absent[0]} is missing")
        with blaming(name):
            arrays = {array: read_tensor(entries[key].path, key) for array, key in keys.items()}
            weights = tilery.lut_from_arrays(arrays)
        if weights.shape != shape:
            raise tilery.Error(f"{name} has shape {weights.shape}, but the config says {shape}")
        return weights


def _apart(state: dict[str, torch.Tensor], tied: Collection[str]) -> dict[str, torch.Tensor]:
    """Copies tensors that share memory, unless the model's class will tie them again."""
    seen, apart = set(), {}
    for name in (name for name in state if name not in tied):
        memory = state[name].untyped_storage().data_ptr()
        if memory in seen:
            apart[name] = state[name].clone()
        seen.add(memory)
    return state | apart


def stored_state(model: Any) -> dict[str, torch.Tensor]:
    """The model's state dict, with arrays that no kernel's layout decides in place of `packed`."""
    state: dict[str, torch.Tensor] = model.state_dict()
    for name, layer in model.named_modules(remove_duplicate=False):
        if not isinstance(layer, LutLinear):
            continue
        arrays = layer.weight.to_arrays()
        # The count shows the loss of an array that other weights do without. It has this name
        # because transformers alone fills a missing weight at random, but refuses a misshapen one.
        arrays["weight"] = torch.tensor([len(arrays)], dtype=torch.uint8, device="cpu")
        del state[f"{name}.packed"]
        state |= {f"{name}.{key}": array for key, array in arrays.items()}
    return _apart(state, model.get_expanded_tied_weights_keys(all_submodels=True))
