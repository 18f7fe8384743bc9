"""GGUF models for llama.cpp: tiny random ones, and a real one."""

import json
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
from huggingface_hub import hf_hub_download

WIDTH, INNER, HEADS, KV_HEADS, HEAD, LAYERS, EXPERTS = 256, 512, 4, 2, 64, 2, 4
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]


def finish(writer, tensors):
    for name, tensor in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(tensor))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def begin(path, architecture, width, inner, heads, kv_heads, layers):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_block_count(layers)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    return writer


def add_byte_tokens(writer):
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, kinds.NORMAL])


def _layer_shapes(kind):
    shapes = {"attn_q": (WIDTH, WIDTH), "attn_output": (WIDTH, WIDTH)}
    shapes |= dict.fromkeys(["attn_k", "attn_v"], (KV_HEADS * HEAD, WIDTH))
    ffn = {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
    norms = ["attn_norm", "ffn_norm"]
    if kind in ("experts", "sinks"):
        ffn = {f"{name}_exps": (EXPERTS, *shape) for name, shape in ffn.items()}
        ffn["ffn_gate_inp"] = (EXPERTS, WIDTH)
    if kind == "window":
        norms += ["post_attention_norm", "post_ffw_norm"]
    if kind == "sinks":
        norms = ["attn_norm", "post_attention_norm"]
        shapes["attn_sinks"] = (HEADS,)
    if kind == "embedding":
        norms = ["attn_output_norm", "layer_output_norm"]
        del ffn["ffn_gate"]
    return shapes | ffn | dict.fromkeys(norms, (WIDTH,))


def write_tiny(path, kind):
    """In float32. Gemma 2 has a window and capped scores, and gpt-oss a window and sinks."""
    architectures = {"window": "gemma2", "sinks": "gpt-oss", "embedding": "bert", "alibi": "refact"}
    writer = begin(path, architectures.get(kind, "llama"), WIDTH, INNER, HEADS, KV_HEADS, LAYERS)
    add_byte_tokens(writer)
    shapes = {"token_embd": (len(TOKENS), WIDTH)}
    for layer in range(LAYERS):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in _layer_shapes(kind).items()}
    if kind in ("experts", "sinks"):
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(INNER)
    if kind in ("window", "sinks"):
        writer.add_sliding_window(24)
    if kind == "window":
        writer.add_attn_logit_softcapping(3.0)
    if kind == "embedding":
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)
        writer.add_token_type_count(2)
        shapes |= {"token_types": (2, WIDTH), "position_embd": (8192, WIDTH)}
        shapes["token_embd_norm"] = (WIDTH,)
    else:
        shapes["output_norm"] = (WIDTH,)
        shapes |= {} if kind == "window" else {"output": (len(TOKENS), WIDTH)}

    rng = np.random.default_rng(0)
    tensors = {}
    for name, shape in shapes.items():
        values = rng.standard_normal(shape, np.float32)
        is_vector = len(shape) == 1
        tensors[f"{name}.weight"] = 1 + values / 4 if is_vector else values / shape[-1] ** 0.5
        if kind in ("sinks", "embedding") and name.startswith(("blk", "token_embd_norm")):
            has_bias = kind == "embedding" or not is_vector
            if has_bias:
                bias_shape = shape if is_vector else shape[:-1]
                tensors[f"{name}.bias"] = rng.standard_normal(bias_shape, np.float32) / 10
    finish(writer, tensors)


def write_lora(path):
    """An adapter for the dense model."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 32)
    a, b = np.random.default_rng(1).standard_normal((2, 32, WIDTH), np.float32) / 16
    finish(writer, {"blk.0.attn_output.weight.lora_a": a, "blk.0.attn_output.weight.lora_b": b.T})


_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def write_smollm(path, name="HuggingFaceTB/SmolLM2-135M-Instruct"):
    config, tokenizer = (
        json.loads(Path(hf_hub_download(name, file)).read_text("utf-8"))
        for file in ("config.json", "tokenizer.json")
    )
    keys = "hidden_size intermediate_size num_attention_heads num_key_value_heads num_hidden_layers"
    writer = begin(path, "llama", *(config[key] for key in keys.split()))
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    vocabulary = tokenizer["model"]["vocab"]
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    tensors = {}
    for key, tensor in safetensors.torch.load_file(
        hf_hub_download(name, "model.safetensors")
    ).items():
        values = tensor.float().numpy()
        for theirs, ours in _NAMES.items():
            key = key.replace(theirs, ours)
        if "attn_q" in key or "attn_k" in key:  # llama.cpp keeps rotated pairs side by side.
            head = config["hidden_size"] // config["num_attention_heads"]
            values = values.reshape(-1, 2, head // 2, values.shape[1]).swapaxes(1, 2)
            values = values.reshape(tensor.shape)
        tensors[key] = values.astype(np.float16) if values.ndim > 1 else values
    finish(writer, tensors)
