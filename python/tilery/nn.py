"""PyTorch modules."""

from collections.abc import Callable, Collection, Iterable

import torch

import tilery
from tilery._torch.choice import choose_widths
from tilery._torch.layers import is_linear, pretrained_models
from tilery._torch.lut_embedding import LutEmbedding
from tilery._torch.lut_experts import LutExperts
from tilery._torch.lut_linear import LutLinear
from tilery._torch.swap import fit_layers, swap

__all__ = ["LutEmbedding", "LutExperts", "LutLinear", "quantize_linears"]


def quantize_linears(
    model: torch.nn.Module,
    *,
    bits: int,
    group_size: int = 32,
    embedding_bits: int | None = None,
    skip: Collection[str] | None = None,
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> list[str]:
    """Swaps a model's linear layers and fused experts for quantised ones, in place.

    An embedding that is tied to such a layer is swapped too, and shares its weights. A model on the
    meta device becomes a skeleton, which takes the state dict of a quantised one.

    Args:
        model: The module that holds the layers.
        bits: 1, 2, 3, 4, 5, 6 or 8, for each weight.
        group_size: How many weights share a scale.
        embedding_bits: Also swap the embeddings of tokens and a language model's output layer, at
            this width. The rest of a transformers model's head is then always left.
        skip: Layers to leave, by their whole name or its last parts. The default is a transformers
            model's head, where rounding does the most harm. Experts' routers are left too, unless
            `skip` is empty.
        progress: Wraps the list of names, as `tqdm` does.

    Returns:
        The names of the layers that were swapped.

    Raises:
        tilery.Error: If `model` is itself one layer, or a layer cannot be quantised. The model is
            then left as it was.
    """
    if is_linear(model):
        raise tilery.Error("quantize_linears: the model is one layer; use LutLinear.from_float")
    for part in pretrained_models(model).values():
        if all(parameter.is_meta for parameter in part.parameters()):
            part.tie_weights()  # transformers 5.0 ties nothing on the meta device.
    widths = choose_widths(
        model,
        skip or (),
        bits=bits,
        embedding_bits=embedding_bits,
        heads=skip is not None and embedding_bits is None,
        routers=skip is not None and not skip,
        on_host=not any(parameter.is_cuda for parameter in model.parameters()),
    )
    swap(model, fit_layers(model, widths, group_size, {}, progress))
    return list(widths)
