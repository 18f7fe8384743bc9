"""Small language models whose layers are wide enough to have several groups of weights."""

import tokenizers
import torch
import transformers

from tilery._torch.fused_experts import looks_fused
from tilery.nn import LutEmbedding, LutExperts, LutLinear

TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6]])

_OWN_SETTINGS = {
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96},
    # Its matrices are square, as the real model's are, so that no shape tells how they lie.
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64},
}


def decoder(kind, **options):
    sizes = {"vocab_size": 80, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    sizes |= {"tie_word_embeddings": False, "pad_token_id": 0, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(
        kind, **sizes | _OWN_SETTINGS.get(kind, {}) | options
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    if model.device.type != "meta":
        for name, weight in model.named_parameters():
            if "norm" not in name:
                weight.data.normal_(std=0.1)
    return model.requires_grad_(False)


def save_tokenizer(folder):
    """One whose words are the numbers of its tokens."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(80)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def logits(model):
    return model(TOKENS).logits


def distance(found, exact):
    return ((found - exact).norm() / exact.norm()).item()


def dequantised(model):
    """The matrices of its quantised layers, as transformers holds them for all but gpt-oss."""
    found = {}
    for name, layer in model.named_modules(remove_duplicate=False):
        assert not looks_fused(layer)
        if isinstance(layer, LutLinear | LutEmbedding):
            found[f"{name}.weight"] = layer.weight.dequantize()
        elif isinstance(layer, LutExperts):
            gate, up, down = (part.weight.dequantize() for part in layer.children())
            found |= {f"{name}.gate_up_proj": torch.cat([gate, up], 1), f"{name}.down_proj": down}
    return found
