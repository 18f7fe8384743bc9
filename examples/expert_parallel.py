"""One mixture-of-experts layer with 4-bit experts, spread over ranks.

    torchrun --nproc-per-node 2 examples/expert_parallel.py

Each rank routes its own tokens, sends them to their experts' ranks, and gets the results back.
"""

from collections.abc import Sequence

import torch
import torch.distributed as dist

import tilery
from tilery.compat.deep_ep import Buffer

TOKENS, HIDDEN, INNER, EXPERTS, TOP_K = 256, 512, 1024, 16, 4


class Expert:
    def __init__(self, number: int) -> None:
        generator = torch.Generator().manual_seed(number)
        self.up, self.down = (
            tilery.lut_quantize(torch.randn(n, k, generator=generator) / k**0.5, bits=4)
            for n, k in [(INNER, HIDDEN), (HIDDEN, INNER)]
        )

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return tilery.lut_linear(tilery.lut_linear(x, self.up).relu(), self.down)


def run_experts(
    experts: Sequence[Expert], x: torch.Tensor, ids: torch.Tensor, gates: torch.Tensor
) -> torch.Tensor:
    """The whole layer, for the experts that are here."""
    slots = tilery.dispatch_slots(ids, len(experts))
    rows = tilery.permute(x, slots)
    for expert, group in zip(experts, rows.split(slots.counts.tolist()), strict=True):
        group.copy_(expert(group))
    return tilery.combine(rows, slots, gates)


def main() -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(100 + rank)
    x = torch.randn(TOKENS, HIDDEN)
    gates, ids = torch.randn(TOKENS, EXPERTS).softmax(1).topk(TOP_K)
    own = [
        Expert(number) for number in range(EXPERTS * rank // ranks, EXPERTS * (rank + 1) // ranks)
    ]

    buffer = Buffer(dist.group.WORLD)
    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, EXPERTS)
    arrived, local_ids, local_gates, _, handle, _ = buffer.dispatch(
        x,
        num_tokens_per_rank=per_rank,
        is_token_in_rank=in_rank,
        num_tokens_per_expert=per_expert,
        topk_idx=ids,
        topk_weights=gates,
    )
    out, _, _ = buffer.combine(run_experts(own, arrived, local_ids, local_gates), handle)

    if rank == 0:
        alone = run_experts([Expert(number) for number in range(EXPERTS)], x, ids, gates)
        difference = (out - alone).abs().max()
        print(f"{ranks} ranks, {EXPERTS} experts: off from one process by {difference:.1e}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
