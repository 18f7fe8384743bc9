"""Quantised layers in a transformers checkpoint. docs/checkpoints.md gives the format."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch

import tilery
from tilery._core import lut_array_names, lut_from_packed
from tilery._torch.lut_experts import LutExperts
from tilery._torch.packed_layer import BASIC_ARRAYS, PackedLayer

# Release 0.1 wrote no count, and this many arrays for every layer.
_FIRST_ARRAY_COUNT = 4

# In a file's metadata: for each layer that shares another's arrays, that other's name.
_TIES = "tilery_ties"


class Entry(NamedTuple):
    path: Path
    dtype: str  # As safetensors spells it.
    file: Any  # Kept open, since a header may list a hundred thousand tensors.


def reason_of(error: Exception) -> str:
    return " ".join(str(error).split())[:400] or type(error).__name__


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """transformers and safetensors raise all kinds of errors for what they cannot read."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = reason_of(error)
        raise tilery.Error(
            reason if reason.startswith(f"{source}") else f"{source}: {reason}"
        ) from error


def list_tensors(files: Iterable[str | Path]) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path in (Path(file) for file in files if str(file).endswith(".safetensors")):
        with blaming(path):
            file: Any = safetensors.safe_open(path, "pt")
            names = file.keys()
            entries |= {name: Entry(path, file.get_slice(name).get_dtype(), file) for name in names}
    return entries


def read_tensor(entries: dict[str, Entry], name: str) -> torch.Tensor:
    if name not in entries:
        raise tilery.Error(f"{name} is missing")
    tensor: torch.Tensor = entries[name].file.get_tensor(name).clone()  # It was a view of the file.
    return tensor


class StoredLayers:
    """The layers that tilery wrote into a checkpoint, by the names that they have there."""

    # The last parts of the names of a layer's tensors.
    endings: Collection[str] = (*lut_array_names, "weight")

    def __init__(self, entries: dict[str, Entry]) -> None:
        self.entries = entries
        self.ties: dict[str, str] = {}
        for path, file in {entry.path: entry.file for entry in entries.values()}.items():
            with blaming(path):
                self.ties |= json.loads((file.metadata() or {}).get(_TIES, "{}"))
        parts = (key.rpartition(".") for key in entries)
        self.layers = {name for name, _, last in parts if last in BASIC_ARRAYS} | self.ties.keys()
        # The modules that may be fused experts.
        self.experts = {n.rpartition(".")[0] for n in self.layers if n.endswith((".gate", ".down"))}

    def read(self, name: str, shape: tuple[int, ...]) -> tilery.LutWeights:
        entries = self.entries
        keys = {array: key for array in lut_array_names if (key := f"{name}.{array}") in entries}
        with blaming(entries[next(iter(keys.values() or entries))].path):
            count = _FIRST_ARRAY_COUNT
            if f"{name}.weight" in entries:
                count = int(read_tensor(entries, f"{name}.weight"))
            if len(keys) < count:
                absent = [array for array in (*BASIC_ARRAYS, "scales") if array not in keys]
                absent = absent[:1] or [array for array in lut_array_names if array not in keys]
                raise tilery.Error(f"{name}.{' or .'.join(absent)} is missing")
            with blaming(name):
                weights = tilery.lut_from_arrays({a: read_tensor(entries, keys[a]) for a in keys})
            if weights.shape != shape:
                raise tilery.Error(f"{name} has shape {weights.shape}, but the config says {shape}")
            return weights

    def read_experts(self, name: str, part: str, shape: tuple[int, ...]) -> tilery.LutWeights:
        return self.read(f"{name}.{part}", shape)

    def review(self, model: Any, layers: dict[str, str], experts: dict[str, str]) -> None:
        """Refuses what would be lost. Both map the model's names to those that were read."""


def _apart(state: dict[str, torch.Tensor], tied: Collection[str]) -> dict[str, torch.Tensor]:
    """Copies tensors that share memory, unless the model's class will tie them again."""
    seen, apart = set(), {}
    for name in (name for name in state if name not in tied):
        memory = state[name].untyped_storage().data_ptr()
        if memory in seen:
            apart[name] = state[name].clone()
        seen.add(memory)
    return state | apart


def _count(arrays: int) -> torch.Tensor:
    return torch.tensor([arrays], dtype=torch.uint8, device="cpu")


def stored_state(
    model: Any, state: dict[str, torch.Tensor]
) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """A state dict of the model, with arrays that no kernel's layout decides in place of `packed`.

    Also returns the file's metadata.
    """
    first_names: dict[int, str] = {}
    ties = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, LutExperts) and f"{name}.down.packed" in state:
            state[f"{name}.down_proj"] = _count(0)  # Misshapen, as the counts below are.
        if not isinstance(layer, PackedLayer) or f"{name}.packed" not in state:
            continue
        packed = state.pop(f"{name}.packed")
        if (first := first_names.setdefault(packed.data_ptr(), name)) != name:
            ties[name] = first
            continue
        arrays = lut_from_packed(packed.cpu()).to_arrays()
        # The count shows the loss of an array that other weights do without. It has this name
        # because transformers alone fills a missing weight at random, but refuses a misshapen one.
        arrays["weight"] = _count(len(arrays))
        state |= {f"{name}.{key}": array for key, array in arrays.items()}
    state = _apart(state, model.get_expanded_tied_weights_keys(all_submodels=True))
    return state, {_TIES: json.dumps(ties)} if ties else {}
