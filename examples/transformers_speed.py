"""Times a pretrained model's prefill and decode with tilery's attention and with SDPA, in turns.

python examples/transformers_speed.py [MODEL] [--context 2000]
"""

import argparse
import time

import torch
import transformers

import tilery.compat.transformers  # noqa: F401

STEPS = 16


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--context", type=int, default=2000, help="or the model's limit")
    parser.add_argument("--turns", type=int, default=3, help="the fastest of this many counts")
    args = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model).float()
    context = min(args.context, model.config.max_position_embeddings - STEPS)
    tokens = torch.randint(model.config.vocab_size, (1, context + STEPS))

    prefills: dict[str, list[float]] = {"sdpa": [], "tilery": []}
    decodes: dict[str, list[float]] = {"sdpa": [], "tilery": []}
    for attention in [*prefills] * args.turns:
        model.set_attn_implementation(attention)
        start = time.perf_counter()
        cache = model(tokens[:, :context], logits_to_keep=1).past_key_values
        prefills[attention].append(time.perf_counter() - start)
        for token in tokens[:, context:].split(1, dim=1):
            start = time.perf_counter()
            model(token, past_key_values=cache)
            decodes[attention].append(time.perf_counter() - start)
    for attention in prefills:
        print(
            f"{attention:7} at {context} tokens: prefill {context / min(prefills[attention]):.0f} "
            f"tokens/s, decode {1 / min(decodes[attention]):.1f} tokens/s"
        )


if __name__ == "__main__":
    main()
