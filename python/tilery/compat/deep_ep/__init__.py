"""DeepEP's `Buffer`, on `torch.distributed`. See docs/deep_ep.md for what differs."""

from typing import TYPE_CHECKING

import torch

from tilery.compat.deep_ep import _absent, buffer, utils
from tilery.compat.deep_ep.buffer import Buffer, Config
from tilery.compat.deep_ep.utils import EventHandle, EventOverlap

# The last release before `ElasticBuffer`, so that a caller which goes by the number picks `Buffer`.
__version__ = "1.2.1"

__all__ = ["Buffer", "Config", "EventHandle", "EventOverlap", "buffer", "topk_idx_t", "utils"]

topk_idx_t = torch.int64

if not TYPE_CHECKING:  # A type checker would take any name for present.

    def __getattr__(name: str) -> object:
        raise _absent.missing("deep_ep", name)
