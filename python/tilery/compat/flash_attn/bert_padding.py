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
    """Returns `input[indices]`.

    Args:
        input: `[rows, ...]`, of any dtype.
        indices: int32 or int64 `[count]`.

    Raises:
        tilery.Error: If an index is negative or past the rows.
    """
    call = "index_first_axis"
    require_tensor(call, "input", input, "rows", "...")
    return input.index_select(0, _rows(call, indices, input.shape[0], input.device))


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Returns what `index_first_axis` does, and then `input` itself."""
    return index_first_axis(input, indices), input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """Puts rows at their indices, among rows of zeros.

    Args:
        values: `[count, ...]`, of any dtype.
        indices: int32 or int64 `[count]`.
        first_axis_dim: How many rows the result has.

    Returns:
        `[first_axis_dim, ...]`.

    Raises:
        tilery.Error: If an index is out of range, or the counts differ.
    """
    return _put("index_put_first_axis", "values", values, indices, first_axis_dim)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Reverses `unpad_input`.

    Args:
        hidden_states: `[tokens, ...]`, of any dtype.
        indices: int32 or int64 `[tokens]`, from `unpad_input`.
        batch: How many sequences there are.
        seqlen: Their padded length.

    Returns:
        `[batch, seqlen, ...]`, with zeros for padding.

    Raises:
        tilery.Error: If an index is out of range, or the counts differ.
    """
    rows = _put("pad_input", "hidden_states", hidden_states, indices, batch * seqlen)
    return rows.view(batch, seqlen, *rows.shape[1:])


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Packs the rows of a padded batch that either mask marks.

    Args:
        hidden_states: `[batch, length, ...]`, of any dtype.
        attention_mask: `[batch, length]`, not zero where there is a token.
        unused_mask: `[batch, length]`, not zero where a row is to be kept though it is not used.

    Returns:
        rows: `[tokens, ...]`.
        indices: int64 `[tokens]`, each row's flat place in the batch.
        cu_seqlens: int32 `[batch + 1]`, where each sequence begins.
        longest: The longest sequence's length.
        used: int32 `[batch]`, how many rows `attention_mask` alone marks.

    Raises:
        tilery.Error: If a mask has another shape.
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
    """Packs a batch whose rows each hold several sequences, end to end.

    Args:
        hidden_states: `[batch, length, ...]`, of any dtype.
        attention_mask_in_length: `[batch, length]`. A row lists its sequences' lengths, and is
            filled up with zeros.

    Returns:
        The first four results of `unpad_input`.

    Raises:
        tilery.Error: If a length is negative, or those of a row add up past `length`.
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
