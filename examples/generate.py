"""Generates text with a pretrained model in several forms, and compares them with the float one.

    python examples/generate.py [MODEL]        (needs torch, transformers and gguf)

Quantised forms use tilery for both attention and linear layers. "Q4_0 in float32" has its weights
rounded through that format, and otherwise runs as the float model does.
"""

import argparse
import copy
import time
from collections.abc import Iterator
from typing import Any

import gguf
import torch
import transformers

import tilery
import tilery.compat.transformers
from tilery.nn import LutLinear, quantize_linears

PROMPT = "The lighthouse keeper climbed the stairs and"

# Divergence is measured over these tokens.
TEXT = """
The river rises in the hills above the town and reaches the sea forty miles later. For most of the
year it is shallow enough to wade, but in spring, when the snow melts, it can flood the lower
streets within a single night. The first bridge was built of timber and lasted eleven years. The
second, of stone, still carries the road. To find the average of a list of numbers, add them
together and divide by how many there are. In Python this is written as sum(values) / len(values),
which fails if the list is empty. She asked whether the train had already left, and the guard said
that it had not, but that she would have to run. Bread needs only flour, water, salt and yeast;
what changes from one baker to the next is time and temperature. A planet stays in orbit because
it is always falling toward its star, and always moving sideways fast enough to miss it.
"""


def forms(model: Any) -> Iterator[tuple[str, Any, float]]:
    """Each with its name, and the bits that its quantised layers take for each weight."""
    yield "float32, SDPA", model, 32
    model = copy.deepcopy(model)
    model.set_attn_implementation("tilery")
    yield "float32", model, 32

    for bits, group_size in [(4, 32), (4, 128), (2, 32), (1, 32)]:
        form = copy.deepcopy(model)
        names = quantize_linears(form, bits=bits, group_size=group_size)
        weights = [form.get_submodule(name).weight for name in names]
        size = 8 * sum(w.nbytes for w in weights) / sum(w.shape[0] * w.shape[1] for w in weights)
        yield f"{bits}-bit, groups of {group_size}", form, size

    imported = copy.deepcopy(model)
    for name in names:
        layer = model.get_submodule(name)
        weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
        weights = tilery.lut_from_gguf(
            gguf.quantize(weight.contiguous().numpy(), gguf.GGMLQuantizationType.Q4_0), "Q4_0"
        )
        weight.copy_(torch.from_numpy(weights.dequantize()))
        parent, _, child = name.rpartition(".")
        setattr(imported.get_submodule(parent), child, LutLinear(weights, layer.bias))
    yield "Q4_0, imported", imported, 4.5
    model.set_attn_implementation("sdpa")
    yield "Q4_0 in float32", model, 4.5


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--turns", type=int, default=3, help="the fastest of this many counts")
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = (
        transformers.AutoModelForCausalLM.from_pretrained(args.model).float().requires_grad_(False)
    )
    prompt = tokenizer(PROMPT, return_tensors="pt")
    text = tokenizer(" ".join(TEXT.split()), return_tensors="pt")
    exact = model(**text).logits[0].log_softmax(-1)

    print(f"{'form':22} {'bits':>5} {'MB':>6} {'tokens/s':>8} {'mean KL':>8}  text")
    for name, form, bits in forms(model):
        found = form(**text).logits[0].log_softmax(-1)
        divergence = (exact.exp() * (exact - found)).sum(-1).mean()
        seconds = []
        for _ in range(args.turns):
            start = time.perf_counter()
            lengths = {"min_new_tokens": args.tokens, "max_new_tokens": args.tokens}
            tokens = form.generate(**prompt, **lengths, do_sample=False, pad_token_id=0)
            seconds.append(time.perf_counter() - start)
        written = tokenizer.decode(tokens[0, -args.tokens :])
        megabytes = form.get_memory_footprint() / 1e6
        print(
            f"{name:22} {bits:5.2f} {megabytes:6.1f} {args.tokens / min(seconds):8.1f} "
            f"{divergence:8.4f}  {written[:60]!r}"
        )


if __name__ == "__main__":
    main()
