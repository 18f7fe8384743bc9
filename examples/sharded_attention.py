"""Decodes over a KV cache too long for one machine: each rank holds a stretch of it.

    torchrun --nproc-per-node 2 examples/sharded_attention.py

Every rank attends to its own keys, and only the small (o, lse) states travel.
"""

import torch
import torch.distributed as dist

import tilery

KEYS, Q_HEADS, KV_HEADS, HEAD_DIM = 16384, 32, 8, 128


def shard_of(rank: int, ranks: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A rank's keys and values. A server would have them from its share of the prompt."""
    tokens = KEYS * (rank + 1) // ranks - KEYS * rank // ranks
    generator = torch.Generator().manual_seed(rank + 1)
    k, v = torch.randn(2, tokens, KV_HEADS, HEAD_DIM, generator=generator)
    return k, v


def gather(tensor: torch.Tensor) -> list[torch.Tensor]:
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return parts


def main() -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    q = torch.randn(1, Q_HEADS, HEAD_DIM, generator=torch.Generator().manual_seed(0))

    o, lse = tilery.attention(q, *shard_of(rank, ranks), return_lse=True)
    merged, _ = tilery.merge_attention(list(zip(gather(o), gather(lse), strict=True)))

    if rank == 0:
        k, v = map(torch.cat, zip(*(shard_of(r, ranks) for r in range(ranks)), strict=True))
        difference = (merged - tilery.attention(q, k, v)).abs().max()
        print(f"{ranks} ranks, {KEYS} keys: largest difference from one process {difference:.1e}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
