"""DeepEP's `Buffer`. Every rank must enter each dispatch and combine, of either kind."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import tilery
from tilery._torch.outside import outside_graphs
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
        """Returns 0, since no buffer needs a size."""
        return 0

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Returns 0, since no buffer needs a size."""
        return 0


def _hook(is_wanted: bool) -> Callable[[], None] | None:
    """The rows have arrived by the time that a call returns, so a hook has nothing to do."""
    return (lambda: None) if is_wanted else None


class Buffer:
    """Sends tokens to the ranks that hold their experts, and brings the results back.

    Every rank must enter each dispatch and combine. If one rank's input is bad, every rank raises
    `tilery.Error`. DeepEP's sizes, modes, configs and stream options are accepted, and not used.

    Args:
        group: A `torch.distributed` group. gloo carries CPU tensors, and NCCL CUDA tensors.

    Raises:
        tilery.Error: If an MPI `comm` is given in place of `group`.
    """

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
        """Returns `True`. Callers ask this to learn whether float8 rows can be sent."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        """Sets `Buffer.num_sms`, which has no effect."""
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        """Returns an event, which has nothing to wait for."""
        return EventOverlap(EventHandle())

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        """Returns a `Config`, which has no effect."""
        return Config()

    @staticmethod
    def get_combine_config(num_ranks: int) -> Config:
        """Returns a `Config`, which has no effect."""
        return Config()

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """Returns 0, since no buffer needs a size."""
        return 0

    def get_comm_stream(self) -> Any:
        """Returns the current stream, which on a CPU is `torch.cpu`'s."""
        return self._exchange.stream()

    def destroy(self) -> None:
        """Does nothing. Dropping the buffer releases all that it holds."""

    def get_dispatch_layout(
        self,
        topk_idx: Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Tensor, None, Tensor, Tensor, EventOverlap]:
        """Counts where this rank's tokens go. It needs no other rank.

        Args:
            topk_idx: int32 or int64 `[tokens, top_k]`, each token's experts. -1 means no expert.
            num_experts: How many experts there are, on all ranks together.

        Returns:
            num_tokens_per_rank: int32 `[ranks]`.
            num_tokens_per_rdma_rank: Always `None`.
            num_tokens_per_expert: int32 `[num_experts]`.
            is_token_in_rank: bool `[tokens, ranks]`.
            event: It has nothing to wait for.

        Raises:
            tilery.Error: On this rank alone, if an id is out of range or the ranks do not divide
                the experts.
        """
        per_rank, per_expert, flags = tilery.dispatch_layout(topk_idx, num_experts, self.group_size)
        return per_rank, None, per_expert, flags, self.capture()

    @outside_graphs  # What is sent depends on values, which a graph cannot hold.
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
        """Sends each token once to each rank that it needs.

        Args:
            x: `[tokens, hidden]` of any dtype, or a pair of values and scales.
            handle: From an earlier dispatch. Only `x` is then sent, the same way as before, and the
                four results after the rows are `None`.
            num_tokens_per_rank: From `get_dispatch_layout`.
            is_token_in_rank: From `get_dispatch_layout`.
            num_tokens_per_expert: From `get_dispatch_layout`.
            topk_idx: `[tokens, top_k]`, each token's experts.
            topk_weights: float32 `[tokens, top_k]`.
            expert_alignment: Each of the returned counts is rounded up to a multiple of this.
            num_worst_tokens: Pads the results to this many rows. The counts are then empty.

        Returns:
            rows: `[received, hidden]`, or such a pair. They come by source rank, then token.
            topk_idx: `[received, top_k]`, as local ids. Other ranks' experts become -1.
            topk_weights: `[received, top_k]`, with 0 for other ranks' experts.
            counts: How many tokens each of this rank's experts has.
            handle: For `combine`, or for another dispatch.
            event: It has nothing to wait for.

        Raises:
            tilery.Error: If the layout does not match `topk_idx`, the ranks' shapes differ, or more
                than `num_worst_tokens` rows arrive.
        """
        layout = _normal.Layout(
            num_tokens_per_rank, is_token_in_rank, num_tokens_per_expert, topk_idx, topk_weights
        )
        if handle is not None:
            arrived = _normal.dispatch_again(self._exchange, x, layout, handle, num_worst_tokens)
            return arrived, None, None, None, None, self.capture()
        results = _normal.dispatch(self._exchange, x, layout, expert_alignment, num_worst_tokens)
        return *results, self.capture()

    @outside_graphs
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
        """Sends rows back, and adds up each token's in float32.

        Args:
            x: `[received, hidden]`, in float32, float16 or bfloat16.
            handle: From `dispatch`.
            topk_weights: `[received, top_k]`. They are added up too, and are not applied to `x`.
            bias: `[tokens, hidden]` of the dtype of `x`, or two of those, added to the sums.

        Returns:
            sums: `[tokens, hidden]`.
            topk_weights: `[tokens, top_k]`, or `None`.
            event: It has nothing to wait for.

        Raises:
            tilery.Error: If a shape does not fit the handle, or the ranks' handles differ.
        """
        return *_normal.combine(self._exchange, x, handle, topk_weights, bias), self.capture()

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """Does nothing, since no call leaves anything that the next one reads."""

    @outside_graphs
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

        It has no gradient.

        Args:
            x: `[tokens, hidden]`, in float32, float16 or bfloat16.
            topk_idx: int32 or int64 `[tokens, top_k]`, each token's experts. -1 means no expert.
            num_max_dispatch_tokens_per_rank: The most tokens that any rank sends.
            num_experts: How many experts there are. It must be a multiple of the ranks.
            cumulative_local_expert_recv_stats: int32 `[local experts]`. The counts are added to it.
            use_fp8: Send `float8_e4m3fn` values, with a scale for each 128 columns.
            round_scale: Round each scale up to a power of two.
            use_ue8m0: Give only those powers' exponent bytes, four to an int32.

        Returns:
            rows: `[local experts, ranks * num_max_dispatch_tokens_per_rank, hidden]`. With
                `use_fp8` it is a pair of those values and their scales.
            counts: int32 `[local experts]`, how many rows each has.
            handle: For `low_latency_combine`.
            event: It has nothing to wait for.
            hook: With `return_recv_hook`, a function that does nothing. Otherwise `None`.

        Raises:
            tilery.Error: If there are too many tokens, the ranks' shapes differ, or an option such
                as `dispatch_wait_recv_cost_stats` is not supported.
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

    @outside_graphs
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

        It has no gradient.

        Args:
            x: float32, float16 or bfloat16, in the shape of the rows that were received.
            topk_idx: What was dispatched. More of its entries may have become -1.
            topk_weights: float32 `[tokens, top_k]`.
            handle: From `low_latency_dispatch`.
            zero_copy: Read the rows from `get_next_low_latency_combine_buffer`, and not from `x`.
            out: Where to write the sums.

        Returns:
            sums: `[tokens, hidden]`, of the rows' dtype.
            event: It has nothing to wait for.
            hook: With `return_recv_hook`, a function that does nothing. Otherwise `None`.

        Raises:
            tilery.Error: If a tensor does not fit the handle, or an option such as `use_logfmt` is
                not supported.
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
        """Gives the array to fill for `low_latency_combine` with `zero_copy`.

        Args:
            handle: From `low_latency_dispatch`.

        Returns:
            A tensor in the shape of the received rows, of the dtype that was dispatched.

        Raises:
            tilery.Error: If the handle is from another call or group.
        """
        prefix = "get_next_low_latency_combine_buffer: "
        handle = _low_latency.require_handle(handle, self._exchange, prefix)
        kept, form = self._combine_buffer, (handle.shape, handle.dtype, handle.places.device)
        if kept is None or (kept.shape, kept.dtype, kept.device) != form:
            with torch.inference_mode(False):  # A later call may be outside that mode.
                kept = handle.places.new_zeros(handle.shape, dtype=handle.dtype)
        self._combine_buffer = kept.detach()  # Without the history of the last write to it.
        return self._combine_buffer
