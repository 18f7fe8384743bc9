"""The layers that another quantiser wrote into a checkpoint."""

import re
from collections import defaultdict
from typing import Any

import torch

import tilery
from tilery.compat._hf.imported_arrays import Matrix, to_weights
from tilery.compat._hf.schemes import Scheme
from tilery.compat._hf.stored_layers import Entry, StoredLayers, blaming, read_tensor

# Such checkpoints have a layer for each expert, where the model has one module for them all.
_PARTS = {"gate_proj": "gate", "up_proj": "up", "down_proj": "down"}
_PARTS |= {"w1": "gate", "w3": "up", "w2": "down"}
_EXPERT = re.compile(rf"(.+)\.(\d+)\.({'|'.join(_PARTS)})")


class ImportedLayers(StoredLayers):
    def __init__(self, entries: dict[str, Entry], scheme: Scheme) -> None:
        self.entries, self.scheme, self.ties = entries, scheme, {}
        self.endings = (*scheme.endings, "bias")  # See _require_no_lost_bias.
        parts = (key.rpartition(".") for key in entries)
        # By two of its tensors, so that a layer that has lost its codes is still known for one.
        self.layers = {name for name, _, last in parts if last in scheme.endings[:2]}
        if not self.layers:
            raise tilery.Error(
                f"the config says {scheme.name}, but no .safetensors file of the checkpoint has a "
                f"tensor {scheme.endings[0]}"
            )
        self._members: dict[str, dict[tuple[str, int], str]] = defaultdict(dict)
        for found in filter(None, map(_EXPERT.fullmatch, self.layers)):
            self._members[found[1]][_PARTS[found[3]], int(found[2])] = found[0]
        self.experts = set(self._members)

    def _matrix(self, name: str, n: int, k: int) -> Matrix:
        def read(ending: str) -> torch.Tensor | None:
            key = f"{name}.{ending}"
            return read_tensor(self.entries, key) if key in self.entries else None

        with blaming(name):
            return self.scheme.read(read, n, k)

    def read(self, name: str, shape: tuple[int, ...]) -> tilery.LutWeights:
        with blaming(name), torch.device("cpu"):
            return to_weights([self._matrix(name, *shape)], shape)

    def read_experts(self, name: str, part: str, shape: tuple[int, ...]) -> tilery.LutWeights:
        members = self._members[name]
        with blaming(name), torch.device("cpu"):
            if (ids := sorted(e for p, e in members if p == part)) != list(range(shape[0])):
                raise tilery.Error(
                    f"{len(ids)} experts have a quantised {part} matrix, but all {shape[0]} must"
                )
            return to_weights([self._matrix(members[part, e], *shape[1:]) for e in ids], shape)

    def _require_no_lost_bias(self, name: str) -> None:
        """Early GPTQ packages gave a bias of zeros to every layer that had none."""
        if (key := f"{name}.bias") in self.entries and read_tensor(self.entries, key).any():
            raise tilery.Error(f"{key} is not zero, but the config gives that layer no bias")

    def review(self, model: Any, layers: dict[str, str], experts: dict[str, str]) -> None:
        fused = {layer for name in experts.values() for layer in self._members[name].values()}
        for name, stored in layers.items():
            if getattr(model.get_submodule(name), "bias", None) is None:
                self._require_no_lost_bias(stored)
        for stored in fused:
            self._require_no_lost_bias(stored)

        # transformers would fill the weights that these were meant for with random numbers.
        unused = [*(model._keys_to_ignore_on_load_unexpected or ()), r"^lm_head\."]
        for name in sorted(self.layers - fused - set(layers.values())):
            if not any(re.search(pattern, f"{name}.weight") for pattern in unused):
                raise tilery.Error(
                    f"{name} is quantised by {self.scheme.name}, but {type(model).__name__} has no "
                    "linear layer or expert of that name for tilery to put it in"
                )
        for key in self.entries:
            if re.search(r"\.(act|gelu_impl)\.scales$", key):
                raise tilery.Error(f"{key} scales an activation, which tilery does not apply")
