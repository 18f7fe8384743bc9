"""The quantised embedding."""

import functools
from typing import Any

import torch
from torch import Tensor

from tilery._torch.lut_matmul import rows_op
from tilery._torch.packed_layer import PackedLayer, Weights, shape_of


class LutEmbedding(PackedLayer, torch.nn.Embedding):  # type: ignore[misc]
    """`torch.nn.Embedding` with quantised rows. A call decodes only those that it asks for.

    Args:
        weights: `LutWeights` of shape `[num_embeddings, embedding_dim]`. They are copied.
        padding_idx: Kept as an attribute. As in PyTorch, it changes no result.

    Raises:
        tilery.Error: If `weights` is not one quantised matrix.
    """

    # The subclass of Embedding whose methods this layer has too.
    _float_class: type = torch.nn.Embedding

    def __init__(self, weights: Weights, padding_idx: int | None = None) -> None:
        torch.nn.Module.__init__(self)  # Embedding's would allocate the floats.
        self.num_embeddings, self.embedding_dim = shape_of("LutEmbedding", "weights", weights, "NK")
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, None, 2.0
        self.scale_grad_by_freq = self.sparse = False
        self._register(weights, weights.device)

    def forward(self, input: Tensor) -> Tensor:
        """Looks rows up. It is computed on the CPU.

        Args:
            input: int32 or int64 ids, of any shape.

        Returns:
            `[*input.shape, embedding_dim]`, in the layer's dtype.

        Raises:
            tilery.Error: If an id is out of range.
        """
        rows: Tensor = rows_op(self.packed, input, self.embedding_dim, self._place.dtype)
        return rows

    def extra_repr(self) -> str:
        """Returns the sizes and the bits, for printing."""
        return f"{super().extra_repr()}, bits={self._bits()}"

    def _shape(self) -> tuple[int, ...]:
        return self.num_embeddings, self.embedding_dim

    def _settle(self, dtype: torch.dtype | None, device: Any) -> None:
        """A parameter, since a model's first one is asked for its dtype. Some have no other."""
        self._place = torch.nn.Parameter(torch.empty(0, dtype=dtype, device=device), False)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        del state[f"{prefix}_place"]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *more: Any) -> None:
        state[f"{prefix}_place"] = self._place
        floats = state.get(f"{prefix}weight")
        if isinstance(floats, Tensor) and floats.is_floating_point():
            self._fit_into(state, prefix, state.pop(f"{prefix}weight"))
        super()._load_from_state_dict(state, prefix, *more)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A class that was made at run time has no name by which a pickle could find it."""
        usual = super().__reduce_ex__(2)
        if type(self) is not _class_for(self._float_class):
            return usual
        return blank_embedding, (self._float_class,), *usual[2:]


LutEmbedding.__module__ = "tilery.nn"  # What pickles name.


@functools.cache
def _class_for(float_class: type) -> type[LutEmbedding]:
    """The subclass comes first, so that its `super().forward` is the quantised look-up."""
    if float_class is torch.nn.Embedding:
        return LutEmbedding
    members = {"_float_class": float_class, "__module__": "tilery.nn"}
    return type(f"Lut{float_class.__name__}", (float_class, LutEmbedding), members)


def blank_embedding(float_class: type) -> LutEmbedding:
    """Not yet initialised. Pickles name this function."""
    return object.__new__(_class_for(float_class))
