"""From a padded batch to packed rows, and back. PyTorch moves the rows, and gives the gradients."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import tilery
from tilery.compat._values import can_read
from tilery.compat.flash_attn._checks import require_integers, require_tensor

__all__ = [
    "index_first_axis",
    "index_first_axis_residual",
    "index_put_first_axis",
    "pad_input",
    "unpad_input",
    "unpad_input_for_concatenated_sequences",
]


def _rows(call: str, indices: Tensor, count: int, device: torch.device) -> Tensor:
    require_integers(call, "indices", indices, "rows")
    if can_read(indices):
        for place in ((indices < 0) | (indices >= count)).nonzero().flatten()[:1].tolist():
            raise tilery.Error(
                f"{call}: indices[{place}] is {int(indices[place])}, but there are {count} rows"
            )
    return indices.to(device, torch.int64)


def _put(call: str, name: str, values: Tensor, indices: Tensor, count: int) -> Tensor:
    require_tensor(call, name, values, "rows", "...")
    rows = _rows(call, indices, count, values.device)
    if rows.shape[0] != values.shape[0]:
        raise tilery.Error(
            f"{call}: {name} has {values.shape[0]} rows, but indices has {rows.shape[0]}"
        )
    return values.new_zeros(count, *values.shape[1:]).index_put_((rows,), values)


def _require_mask(call: str, name: str, mask: Tensor, hidden_states: Tensor) -> None:
    require_tensor(call, "hidden_states", hidden_states, "batch", "length", "...")
    require_tensor(call, name, mask, "batch", "length")
    if mask.shape != hidden_states.shape[:2]:
        raise tilery.Error(
            f"{call}: {name} has shape {list(mask.shape)}, "
            f"but hidden_states begins with {list(hidden_states.shape[:2])}"
        )


def _pack(
    hidden_states: Tensor, is_kept: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor, Any]:
    indices = is_kept.flatten().nonzero().flatten()
    rows = hidden_states.flatten(0, 1).index_select(0, indices.to(hidden_states.device))
    lengths = pad(lengths, (1, 0))
    return rows, indices, lengths.cumsum(0, dtype=torch.int32), lengths.max().item()


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """input[indices]."""
    call = "index_first_axis"
    require_tensor(call, "input", input, "rows", "...")
    return input.index_select(0, _rows(call, indices, input.shape[0], input.device))


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """input[indices], and input."""
    return index_first_axis(input, indices), input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """`first_axis_dim` rows, of which those at `indices` are `values` and the others zero."""
    return _put("index_put_first_axis", "values", values, indices, first_axis_dim)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undoes `unpad_input`. The result is [batch, seqlen, ...], with zeros for padding."""
    rows = _put("pad_input", "hidden_states", hidden_states, indices, batch * seqlen)
    return rows.view(batch, seqlen, *rows.shape[1:])


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Packs the rows of [batch, length, ...] that either mask marks.

    Returns the rows, their flat indices, cu_seqlens, the longest length, and how many rows of each
    sequence `attention_mask` alone marks.
    """
    _require_mask("unpad_input", "attention_mask", attention_mask, hidden_states)
    is_used = is_kept = attention_mask != 0
    if unused_mask is not None:
        _require_mask("unpad_input", "unused_mask", unused_mask, hidden_states)
        is_kept = is_used | (unused_mask != 0)
    return *_pack(hidden_states, is_kept, is_kept.sum(1)), is_used.sum(1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """`unpad_input`'s first four results, for rows that each hold several sequences end to end.

    A row of `attention_mask_in_length` lists their lengths, and is filled up with zeros.
    """
    call, name = "unpad_input_for_concatenated_sequences", "attention_mask_in_length"
    _require_mask(call, name, attention_mask_in_length, hidden_states)
    lengths, room = attention_mask_in_length.long(), hidden_states.shape[1]
    totals = lengths.sum(1)
    if can_read(lengths):
        for row in ((totals > room) | (lengths < 0).any(1)).nonzero().flatten().tolist():
            listed = [length for length in lengths[row].tolist() if length]
            raise tilery.Error(
                f"{call}: {name}[{row}] has the lengths {listed}, "
                f"but they must be positive and add up to at most {room}"
            )
    is_kept = torch.arange(room, device=lengths.device) < totals[:, None]
    return _pack(hidden_states, is_kept, lengths[lengths != 0])
