"""A small continuous-batching server for a 4-bit model of the Llama architecture.

    python examples/serve.py [MODEL]        (needs torch and transformers)

Each step takes one packed batch: a chunk of each new prompt, and for each running request its last
token and some drafts. All share one paged cache. Drafts and batch-mates never change a request's
text. With --invariant, neither does the size of a chunk.
"""

import argparse
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor

import tilery
from tilery.nn import LutLinear, quantize_linears

PAGE = 16
MOST_DRAFTS = 15  # With the last token, 16 queries: each still has the bits that it has alone.

PROMPTS = [
    "The days of the week are Monday, Tuesday, Wednesday, Thursday, Friday, Saturday and Sunday. "
    "Once more, the days of the week are",
    "def mean(values):\n    return sum(values) / len(values)\n\n\ndef mean_of_squares(values):",
    "The lighthouse keeper climbed the stairs and",
    "The river rises in the hills above the town and reaches the sea forty miles later. For most "
    "of the year it is shallow enough to wade, but in spring, when the snow melts, the river",
]


@dataclass
class Request:
    tokens: list[int]  # The prompt, and then what is generated.
    end: int  # It is finished at this many tokens.
    cached: int = 0
    pages: list[int] = field(default_factory=list)
    accepted_drafts: int = 0


class PagedModel:
    def __init__(self, name: str, pages: int = 128) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(name).float()
        if model.config.model_type != "llama":  # Others have more in a layer than is run below.
            raise ValueError(f"{name} is a {model.config.model_type}, but must be a llama")
        self.head = LutLinear(tilery.lut_quantize(model.lm_head.weight.detach(), bits=4))
        self.body: Any = model.model.requires_grad_(False)
        quantize_linears(self.body, bits=4)
        config = model.config
        self.heads = {
            "q_heads": config.num_attention_heads,
            "kv_heads": config.num_key_value_heads,
            "head_dim": config.head_dim,
        }
        self.pages = pages
        self.caches = torch.empty(
            len(self.body.layers), 2, pages, PAGE, config.num_key_value_heads, config.head_dim
        )
        cos, sin = self.body.rotary_emb(self.caches, torch.arange(pages * PAGE)[None])
        pairs = config.head_dim // 2
        self.rotary = {"rotary_cos": cos[0, :, :pairs], "rotary_sin": sin[0, :, :pairs]}

    def hidden_states(
        self, batch: Sequence[Request], fed: Sequence[list[int]], *, invariant: bool
    ) -> Tensor:
        """Feeds each request its tokens, and gives a row for every one."""
        held, added = [r.cached for r in batch], [len(tokens) for tokens in fed]
        width = max(len(r.pages) for r in batch)
        table = torch.tensor([r.pages + [-1] * (width - len(r.pages)) for r in batch])
        plan = tilery.plan_attention(  # One for all the layers.
            q_lens=added,
            kv_lens=[old + new for old, new in zip(held, added, strict=True)],
            causal=True,
            invariant=invariant,
            dtype="float32",
            **self.heads,
        )
        places: dict[str, Any] = {"cache_lens": held, "new_lens": added, "page_table": table}
        x = self.body.embed_tokens(torch.tensor([token for tokens in fed for token in tokens]))
        for layer, cache in zip(self.body.layers, self.caches, strict=True):
            own, normed = layer.self_attn, layer.input_layernorm(x)
            q, k, v = (
                project(normed).unflatten(1, (-1, self.heads["head_dim"]))
                for project in (own.q_proj, own.k_proj, own.v_proj)
            )
            tilery.append_kv(k, v, *cache, q=q, rotary_interleaved=False, **self.rotary, **places)
            x = x + own.o_proj(tilery.attention(q, *cache, page_table=table, plan=plan).flatten(1))
            normed = layer.post_attention_layernorm(x)
            gate = layer.mlp.gate_proj(normed)
            # Spelt out, because PyTorch's silu rounds a thread's last few elements differently.
            x = x + layer.mlp.down_proj(gate / (1 + (-gate).exp()) * layer.mlp.up_proj(normed))
        states: Tensor = self.body.norm(x)
        return states


def draft(tokens: list[int], most: int) -> list[int]:
    """Guesses that what followed the last token before will follow it again."""
    for at in reversed(range(len(tokens) - 1)):
        if tokens[at] == tokens[-1]:
            return tokens[at + 1 : at + 1 + most]
    return []


@torch.no_grad()
def serve(
    model: PagedModel,
    requests: Sequence[Request],
    *,
    batch_size: int = 3,
    chunk: int = 32,
    drafts: int = 4,
    invariant: bool = False,
) -> int:
    """Runs the requests to their ends, greedily. Returns how many steps that took."""
    if min(batch_size, chunk) < 1 or drafts < 0:
        raise ValueError("batch_size and chunk must be at least 1, and drafts at least 0")
    waiting, free = deque(requests), list(range(model.pages))
    batch: list[Request] = []
    steps = 0
    while waiting or batch:
        while waiting and len(batch) < batch_size and len(free) * PAGE >= waiting[0].end:
            batch.append(request := waiting.popleft())
            request.pages = [free.pop() for _ in range(0, request.end, PAGE)]
        if not batch:
            raise ValueError(f"a request of {waiting[0].end} tokens does not fit the cache")

        known = [r.tokens[r.cached : r.cached + chunk] for r in batch]
        guesses = [
            draft(r.tokens, min(drafts, MOST_DRAFTS, r.end - len(r.tokens) - 1))
            if r.cached + 1 == len(r.tokens)
            else []
            for r in batch
        ]
        fed = [own + guess for own, guess in zip(known, guesses, strict=True)]
        states = model.hidden_states(batch, fed, invariant=invariant).split(list(map(len, fed)))
        # Only a request's last known token and its drafts need logits.
        last = [rows[len(own) - 1 :] for rows, own in zip(states, known, strict=True)]
        choices = model.head(torch.cat(last)).argmax(1).split(list(map(len, last)))
        for request, own, guess, chosen in zip(batch, known, guesses, choices, strict=True):
            request.cached += len(own)
            if request.cached == len(request.tokens):
                _accept(request, guess, chosen.tolist())

        free += [page for r in batch if len(r.tokens) == r.end for page in r.pages]
        batch = [r for r in batch if len(r.tokens) < r.end]
        steps += 1
    return steps


def _accept(request: Request, guess: list[int], chosen: list[int]) -> None:
    """Keeps the drafts that the model would have chosen. The next step overwrites the others."""
    right = 0
    while right < len(guess) and guess[right] == chosen[right]:
        right += 1
    request.tokens += chosen[: right + 1]
    request.cached += right
    request.accepted_drafts += right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    parser.add_argument("--batch-size", type=int, default=3)
    parser.add_argument("--chunk", type=int, default=32, help="of a prompt, in one step")
    parser.add_argument("--drafts", type=int, default=4, help=f"at most {MOST_DRAFTS}")
    parser.add_argument("--invariant", action="store_true")
    options = vars(parser.parse_args())
    name, count = options.pop("model"), options.pop("tokens")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    requests = [Request(ids, len(ids) + count) for ids in map(tokenizer.encode, PROMPTS)]
    steps = serve(PagedModel(name), requests, **options)
    for request in requests:
        print(repr(tokenizer.decode(request.tokens[-count:])))
    accepted = sum(request.accepted_drafts for request in requests)
    print(f"{count * len(requests)} tokens in {steps} steps; {accepted} were accepted drafts")


if __name__ == "__main__":
    main()
