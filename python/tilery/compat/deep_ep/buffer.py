"""DeepEP's `Buffer`. Every rank must enter each dispatch and combine, of either kind."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

import tilery
from tilery.compat.deep_ep import _absent, _low_latency, _normal
from tilery.compat.deep_ep._exchange import Exchange
from tilery.compat.deep_ep._float8 import Float8
from tilery.compat.deep_ep.utils import EventHandle, EventOverlap

__all__ = ["Buffer", "Config"]


class Config:
    """Tuning for DeepEP's own kernels, which is accepted and not used."""

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return 0

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return 0


def _hook(is_wanted: bool) -> Callable[[], None] | None:
    """The rows have arrived by the time that a call returns, so a hook has nothing to do."""
    return (lambda: None) if is_wanted else None


class Buffer:
    num_sms = 20

    def __init__(
        self,
        group: Any,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: Any = None,
        *hints: Any,
        **more_hints: Any,
    ) -> None:
        if group is None and comm is not None:
            raise tilery.Error("Buffer: comm is not supported; give a torch.distributed group")
        self._exchange = Exchange(group)
        self._combine_buffer: Tensor | None = None
        self.group, self.rank, self.group_size = group, self._exchange.rank, self._exchange.size
        self.num_nvl_bytes, self.num_rdma_bytes = num_nvl_bytes, num_rdma_bytes
        self.low_latency_mode, self.explicitly_destroy = low_latency_mode, explicitly_destroy
        self.enable_shrink = enable_shrink

    if not TYPE_CHECKING:  # A type checker would take any name for present.

        def __getattr__(self, name: str) -> object:
            raise _absent.missing("Buffer", name)

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Callers ask this to learn whether float8 rows can be sent."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        return EventOverlap(EventHandle())

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config()

    @staticmethod
    def get_combine_config(num_ranks: int) -> Config:
        return Config()

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        return 0

    def get_comm_stream(self) -> Any:
        """The current stream, which on a CPU is `torch.cpu`'s."""
        return self._exchange.stream()

    def destroy(self) -> None:
        """There is nothing to release that dropping the buffer would not."""

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, None, Tensor, Tensor, EventOverlap]:
        """Needs no other rank, and so neither does its error."""
        per_rank, per_expert, flags = tilery.dispatch_layout(topk_idx, num_experts, self.group_size)
        return per_rank, None, per_expert, flags, self.capture()

    @_disable_dynamo  # What is sent depends on values, which a graph cannot hold.
    def dispatch(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        handle: Any = None,
        num_tokens_per_rank: Tensor | None = None,
        num_tokens_per_rdma_rank: Tensor | None = None,
        is_token_in_rank: Tensor | None = None,
        num_tokens_per_expert: Tensor | None = None,
        topk_idx: Tensor | None = None,
        topk_weights: Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Any, Tensor | None, Tensor | None, list[int] | None, Any, EventOverlap]:
        """Sends each token once to each rank that it needs. x may be (values, scales).

        Rows arrive by source rank, then token. Received ids are local; the others become -1, and
        their weights 0. With a `handle`, only x is sent, the same way as before. With
        `num_worst_tokens`, the results are padded to that many rows, and the counts are empty.
        """
        layout = _normal.Layout(
            num_tokens_per_rank, is_token_in_rank, num_tokens_per_expert, topk_idx, topk_weights
        )
        if handle is not None:
            arrived = _normal.dispatch_again(self._exchange, x, layout, handle, num_worst_tokens)
            return arrived, None, None, None, None, self.capture()
        results = _normal.dispatch(self._exchange, x, layout, expert_alignment, num_worst_tokens)
        return *results, self.capture()

    @_disable_dynamo
    def combine(
        self,
        x: Tensor,
        handle: Any,
        topk_weights: Tensor | None = None,
        bias: Tensor | tuple[Tensor, Tensor] | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, Tensor | None, EventOverlap]:
        """Sends rows back, and adds up each token's. Weights are added up too, not applied."""
        return *_normal.combine(self._exchange, x, handle, topk_weights, bias), self.capture()

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """No call leaves anything that the next one reads."""

    @_disable_dynamo
    def low_latency_dispatch(
        self,
        x: Tensor,
        topk_idx: Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: Tensor | None = None,
        dispatch_wait_recv_cost_stats: Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        **others: Any,
    ) -> tuple[Any, Tensor, Any, EventOverlap, Callable[[], None] | None]:
        """Gives each local expert its tokens, by source rank and then token, followed by zeros.

        Returns [local experts, ranks * num_max_dispatch_tokens_per_rank, hidden], which with
        `use_fp8` is (values, scales); each expert's count; a handle; an event; and a hook.
        """
        results = _low_latency.dispatch(
            self._exchange,
            x,
            topk_idx,
            num_max_dispatch_tokens_per_rank,
            num_experts,
            cumulative_local_expert_recv_stats,
            Float8(bool(round_scale), bool(use_ue8m0)) if use_fp8 else None,
            others | {"dispatch_wait_recv_cost_stats": dispatch_wait_recv_cost_stats},
        )
        return *results, self.capture(), _hook(return_recv_hook)

    @_disable_dynamo
    def low_latency_combine(
        self,
        x: Tensor,
        topk_idx: Tensor,
        topk_weights: Tensor,
        handle: Any,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: Tensor | None = None,
        combine_wait_recv_cost_stats: Tensor | None = None,
        **others: Any,
    ) -> tuple[Tensor, EventOverlap, Callable[[], None] | None]:
        """Sends the padded rows back, and adds up each token's, times their weights.

        With `zero_copy`, the rows are read from `get_next_low_latency_combine_buffer`, not from x.
        """
        others |= {
            "use_logfmt": bool(use_logfmt),
            "combine_wait_recv_cost_stats": combine_wait_recv_cost_stats,
        }
        rows = self._combine_buffer if zero_copy else x
        sums = _low_latency.combine(
            self._exchange, rows, topk_idx, topk_weights, handle, out, others
        )
        return sums, self.capture(), _hook(return_recv_hook)

    def get_next_low_latency_combine_buffer(self, handle: Any) -> Tensor:
        """A padded array to fill for `zero_copy`, of the dtype that was given to the dispatch."""
        prefix = "get_next_low_latency_combine_buffer: "
        handle = _low_latency.require_handle(handle, self._exchange, prefix)
        kept, form = self._combine_buffer, (handle.shape, handle.dtype, handle.places.device)
        if kept is None or (kept.shape, kept.dtype, kept.device) != form:
            with torch.inference_mode(False):  # A later call may be outside that mode.
                kept = handle.places.new_zeros(handle.shape, dtype=handle.dtype)
        self._combine_buffer = kept.detach()  # Without the history of the last write to it.
        return self._combine_buffer
