"""Masks that a model can treat as eager attention's, and that cost nothing if it does not.

A model may slice, extend or add to its mask, and takes a missing one to hide nothing. So each
gets a mask, which is additive. Most only pass it on, and then it is never built.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map
from transformers import masking_utils

from tilery._core import Error
from tilery._ops._arrays import is_traced
from tilery._ops.attention import Causal
from tilery.compat._hf import sentences
from tilery.compat._hf.sentences import Sentences
from tilery.compat._values import can_read


class Pattern(NamedTuple):
    """Which keys each query sees, in tilery.attention's terms."""

    keys: int  # Those past this many are cut off.
    causal: Causal = False
    window: tuple[int, int] | None = None
    visible: Tensor | None = None
    dropped: int = 0  # How many of the first queries the model has dropped.
    sentences: Sentences | None = None

    def as_booleans(self, queries: int, device: torch.device) -> Tensor:
        """Broadcasts to [B, H, queries, keys]."""
        seen = torch.ones(queries, self.keys, dtype=torch.bool, device=device)
        diagonal = 0 if self.causal == "top_left" else self.keys - queries
        if self.causal:
            seen = seen.tril(diagonal)
        if self.window is not None:
            seen = seen.triu(diagonal - self.window[0]).tril(diagonal + self.window[1])
        return seen if self.visible is None else seen & self.visible

    def as_additive(self, like: Tensor) -> Tensor:
        queries, keys = like.shape[2:]
        seen = torch.nn.functional.pad(
            self.as_booleans(queries, like.device), (0, keys - self.keys)
        )
        return like.new_full(like.shape, torch.finfo(like.dtype).min).masked_fill_(seen, 0)


# What can be asked of a mask without its values. torch.compile asks much of it.
_PROPERTIES = ["shape", "ndim", "dtype", "device", "layout", "requires_grad", "grad", "grad_fn"]
_PROPERTIES += ["size", "dim", "numel", "stride", "storage_offset"]
_PROPERTIES += ["_is_view", "_base", "untyped_storage"]
_PROPERTIES += [name for name in dir(Tensor) if name.startswith("is_") and name != "is_nonzero"]
_METADATA = tuple(x if callable(x := getattr(Tensor, name)) else x.__get__ for name in _PROPERTIES)


class LazyMask(Tensor):
    """An additive mask [B, 1, queries, keys] that is built when something first asks for it."""

    pattern: Pattern
    outline: Tensor  # A plain tensor of the same shape, dtype and device, with one element.
    whole: "LazyMask | None"  # The mask whose last rows this is a view of.
    built: Tensor | None

    def is_built(self) -> bool:
        """If so, it may have been written to, and the pattern no longer speaks for it."""
        return (self if self.whole is None else self.whole).built is not None

    def build(self) -> Tensor:
        if self.whole is not None:
            return self.whole.build()[:, :, -self.outline.shape[2] :]
        if self.built is None:
            self.built = self.pattern.as_additive(self.outline)
        return self.built

    def last_rows(self, index: Any) -> "LazyMask":
        keys, causal, window, visible, _, rows = self.pattern
        outline = self.outline[index]
        dropped = self.outline.shape[2] - outline.shape[2]
        visible = None if visible is None else visible[index]
        return _lazy(Pattern(keys, causal, window, visible, dropped, rows), outline, self)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        mask = args[0] if args else None
        if isinstance(mask, LazyMask):
            if func in _METADATA:
                return func(mask.outline, *args[1:], **kwargs)
            if func is Tensor.contiguous or (func is Tensor.to and _stays(mask, args[1:], kwargs)):
                return mask
            if func is Tensor.__getitem__ and mask.whole is None and _is_last_rows(args[1]):
                return mask.last_rows(args[1])
        args, kwargs = tree_map(
            lambda x: x.build() if isinstance(x, LazyMask) else x, (args, kwargs)
        )
        return func(*args, **kwargs)


def _lazy(pattern: Pattern, outline: Tensor, whole: LazyMask | None = None) -> LazyMask:
    mask = outline.as_subclass(LazyMask)
    mask.pattern, mask.outline, mask.whole, mask.built = pattern, outline, whole, None
    return mask


def _stays(mask: LazyMask, args: Any, kwargs: Any) -> bool:
    """Whether `mask.to(...)` would return the mask itself."""
    nothing = mask.outline.new_empty(0)
    return nothing.to(*args, **kwargs) is nothing


def _is_last_rows(index: Any) -> bool:
    """Whether this is `[:, :, -n:, :]`, as when a model drops queries whose logits are unwanted."""
    if not isinstance(index, tuple) or len(index) != 4:
        return False
    if not all(isinstance(part, slice) and part.stop is None is part.step for part in index):
        return False
    batch, head, row, key = (part.start for part in index)
    return batch is None is head and key is None and isinstance(row, int) and row <= 0


def _band(queries: int, keys: int, first: Any, options: dict[str, Any]) -> Pattern | None:
    """The pattern less its padding, if it is a simple one. Query 0 stands at key `first`."""
    function = options.get("mask_function", masking_utils.causal_mask_function)
    if function is masking_utils.bidirectional_mask_function:
        return Pattern(keys)
    if isinstance(first, Tensor) and queries in (1, keys) and options.get("allow_is_causal_skip"):
        first = keys - queries  # transformers vouches that no key lies past the last query.
    if isinstance(first, Tensor):
        # A static cache's length. Its decode steps must all look alike to torch.compile.
        if queries == 1 or torch.compiler.is_compiling() or is_traced():
            return None
        first = int(first)
    if not 0 <= first <= keys - queries:
        return None
    if function is masking_utils.causal_mask_function:
        return Pattern(first + queries, causal=True)

    # With `allow_...`, transformers vouches that nothing but `local_size` limits the pattern.
    size, config = options.get("local_size"), options.get("config")
    if size is None or size != getattr(config, "sliding_window", None):
        return None
    if options.get("allow_is_causal_skip") and size != getattr(config, "attention_chunk_size", 0):
        return Pattern(first + queries, causal=True, window=(size - 1, 0))
    if options.get("allow_is_bidirectional_skip") and first + queries == keys:
        return Pattern(keys, window=(size, size))
    return None


def _padding(attention_mask: Tensor | None, kv_offset: int, keys: int) -> Tensor | None:
    if attention_mask is None:
        return None
    padded: Any = masking_utils.prepare_padding_mask(attention_mask, keys, kv_offset)
    visible: Tensor = padded[:, None, None, kv_offset : kv_offset + keys].bool()
    return None if can_read(visible) and visible.all() else visible


def make_mask(*, batch_size: int, kv_length: int, kv_offset: int = 0, **options: Any) -> Tensor:
    """Takes the arguments of transformers' `eager_mask`."""
    if (positions := options.get("cache_position")) is not None:  # As early releases of 5 say it.
        queries, q_offset, device = positions.shape[0], positions[0], positions.device
    else:
        queries, q_offset = options["q_length"], options.get("q_offset", 0)
        device = options.get("device", "cpu")

    padding = options.get("attention_mask")
    pattern = _band(queries, kv_length, q_offset - kv_offset, options)
    if pattern is None:
        options.update({"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False})
        whole: Any = masking_utils.sdpa_mask(
            batch_size=batch_size, kv_length=kv_length, kv_offset=kv_offset, **options
        )
        pattern, visible = Pattern(kv_length), whole.bool()
    else:
        visible = _padding(padding, kv_offset, pattern.keys)
    rows = None
    if torch.device(device).type == "cpu":
        rows = sentences.in_padding_mask(
            padding, batch_size, kv_offset, pattern.keys, q_offset, queries
        )
    pattern = Pattern(pattern.keys, pattern.causal, pattern.window, visible, 0, rows)

    # NaN, so that code which reaches past __torch_function__ cannot go wrong in silence.
    element = torch.full((), torch.nan, dtype=options.get("dtype", torch.float32), device=device)
    outline = element.expand(batch_size, 1, queries, kv_length)
    # torch.export's tensors are of a subclass already.
    return _lazy(pattern, outline) if type(outline) is Tensor else pattern.as_additive(outline)


def _visible_in(mask: Tensor) -> Tensor:
    visible = mask == 0
    if not (visible | (mask <= -1e4)).all():
        raise Error(
            "transformers: attention_mask holds biases, but tilery can only show or hide a key; "
            'use attn_implementation="sdpa" for this model'
        )
    return visible


# An op, so that a compiled graph can look at the values too.
_visible_in_op = torch.library.custom_op("tilery::_visible_in", _visible_in, mutates_args=())
_visible_in_op.register_fake(lambda mask: torch.empty_like(mask, dtype=torch.bool))


def pattern_of(mask: Tensor, queries: int, keys: int) -> Pattern:
    """Reads a mask that is boolean, or additive: 0 where visible, and vastly negative elsewhere."""
    if isinstance(mask, LazyMask):
        if not mask.is_built() and mask.outline.shape[2:] == (queries, keys):
            return mask.pattern
        mask = mask.build()
    mask = mask[..., :keys]
    if mask.is_floating_point():
        mask = (_visible_in if can_read(mask) else _visible_in_op)(mask.detach())
    return Pattern(keys, visible=mask, sentences=sentences.in_visible(mask, queries, keys))
