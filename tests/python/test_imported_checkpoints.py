"""GPTQ, AWQ and compressed-tensors checkpoints, through `from_pretrained`."""

import json

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM

import tilery
from tilery.compat.transformers import TileryConfig, load_quantized
from tiny_checkpoints import settings_for, write
from tiny_decoders import decoder, dequantised, distance, logits

CT = "compressed-tensors"
UP = "model.layers.0.mlp.up_proj"

FORMS = [
    ("qwen2", "gptq", {}),
    ("llama", "gptq", {"symmetric": True, "group_size": -1}),
    ("llama", "gptq", {"act_order": True}),
    ("llama", "gptq", {"act_order": True, "symmetric": True, "group_size": 64}),
    ("llama", "gptq", {"more_settings": {"checkpoint_format": "gptq_v2"}}),
    ("llama", "gptq", {"bits": 2, "group_size": 16}),
    ("llama", "gptq", {"bits": 3, "act_order": True}),
    ("llama", "gptq", {"bits": 8}),
    ("llama", "gptq", {"bits": 8, "symmetric": True, "act_order": True}),
    ("mixtral", "gptq", {}),
    ("qwen2", "awq", {}),
    ("qwen3_moe", "awq", {}),
    ("llama", CT, {"symmetric": True, "dtype": torch.bfloat16}),
    ("llama", CT, {"act_order": True}),
    ("llama", CT, {"group_size": -1, "dtype": torch.float32}),
    ("qwen3_moe", CT, {"symmetric": True}),
]


@pytest.mark.parametrize(("kind", "method", "form"), FORMS)
def test_a_checkpoint_is_imported_without_loss_and_saved_as_ours(kind, method, form, tmp_path):
    packed, floats = write(decoder(kind), tmp_path, method, **form)
    model, report = AutoModelForCausalLM.from_pretrained(packed, output_loading_info=True)
    assert not any(report.values())
    exact = AutoModelForCausalLM.from_pretrained(floats)
    matrices = {name: t for name, t in exact.state_dict().items() if "_proj" in name and t.ndim > 1}
    torch.testing.assert_close(dequantised(model), matrices, rtol=0, atol=0)
    # What is left is the rounding of activations to int8, about 0.5% in each layer.
    assert distance(logits(model), logits(exact)) < 0.03

    model.save_pretrained(tmp_path / "ours")
    assert torch.equal(
        logits(AutoModelForCausalLM.from_pretrained(tmp_path / "ours")), logits(model)
    )
    assert torch.equal(logits(load_quantized(packed, attn_implementation="sdpa")), logits(model))


def test_a_float16_checkpoint_with_a_tied_head_and_empty_biases_runs_in_float16(tmp_path):
    """As AutoGPTQ wrote most of those on the hub."""
    packed, floats = write(decoder("llama", tie_word_embeddings=True).half(), tmp_path, "gptq")
    change_tensors(packed, lambda tensors: tensors.update({f"{UP}.bias": torch.zeros(96).half()}))
    model, report = AutoModelForCausalLM.from_pretrained(packed, output_loading_info=True)
    assert not any(report.values())
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert logits(model).dtype == torch.half
    exact = AutoModelForCausalLM.from_pretrained(floats, dtype=torch.float32)
    assert distance(logits(model), logits(exact)) < 0.03


@pytest.mark.parametrize("place", ["compression_config", "capitals", "quantize_config.json"])
def test_settings_where_older_tools_put_them_never_give_random_weights(place, tmp_path):
    packed, _ = write(decoder("llama", num_hidden_layers=1), tmp_path, "gptq")
    expected = logits(AutoModelForCausalLM.from_pretrained(packed))
    config = json.loads((packed / "config.json").read_text())
    settings = config.pop("quantization_config")
    if place == "quantize_config.json":
        del settings["quant_method"]
        (packed / place).write_text(json.dumps(settings))
    elif place == "capitals":
        config["quantization_config"] = settings | {"quant_method": "GPTQ"}
    else:
        config[place] = settings
    (packed / "config.json").write_text(json.dumps(config))

    assert torch.equal(logits(load_quantized(packed, attn_implementation="sdpa")), expected)
    if place == "quantize_config.json":
        with pytest.raises(tilery.Error, match="qweight is quantised already"):
            AutoModelForCausalLM.from_pretrained(packed, quantization_config=TileryConfig())
    else:
        assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(packed)), expected)


def with_weights(**changes):
    settings = settings_for(CT)
    settings["config_groups"]["group_0"]["weights"] |= changes
    return settings


def with_activations():
    settings = settings_for(CT)
    settings["config_groups"]["group_0"]["input_activations"] = {"num_bits": 8}
    return settings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "by bitsandbytes"),
        ({"quant_method": "mxfp4"}, "by mxfp4"),
        ({"quant_method": "unheard_of"}, "by unheard_of"),
        (settings_for("gptq") | {"checkpoint_format": "marlin"}, "gptq .* is 'marlin'"),
        (settings_for("awq") | {"version": "GEMV"}, "awq .*version is 'gemv'"),
        (settings_for(CT) | {"format": "float-quantized"}, "format is 'float-quantized'"),
        (with_weights(num_bits=8), "num_bits is 8"),
        (with_weights(type="float"), "type is 'float'"),
        (with_activations(), "has input_activations"),
    ],
)
def test_any_other_scheme_is_refused_by_name(settings, message, tmp_path):
    decoder("llama").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    with pytest.raises(tilery.Error, match=message):
        AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=TileryConfig())
    with pytest.raises(tilery.Error, match=message):
        load_quantized(tmp_path)


def change_tensors(folder, change):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    change(tensors)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop(f"{UP}.qzeros"), f"{UP}: qzeros is missing"),
        (lambda t: t.pop(f"{UP}.qweight"), f"{UP}: qweight is missing"),
        (lambda t: t.pop(f"{UP}.g_idx"), f"{UP}: g_idx is missing"),
        (lambda t: t.update({f"{UP}.scales": torch.ones(2, 9)}), f"{UP}: scales has shape"),
        (lambda t: t[f"{UP}.g_idx"][:9].fill_(7), f"{UP}: g_idx must give"),
        (lambda t: t[f"{UP}.scales"][1].fill_(torch.nan), f"{UP}: .*scale"),
        (lambda t: t.update({f"{UP}.bias": torch.ones(96)}), f"{UP}.bias is not zero"),
        (lambda t: t.update({"model.extra.qweight": t[f"{UP}.qweight"] + 1}), "model.extra is"),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_its_layers_name(change, message, tmp_path):
    packed, _ = write(decoder("llama", num_hidden_layers=1), tmp_path, "gptq", act_order=True)
    change_tensors(packed, change)
    with pytest.raises(tilery.Error, match=message):
        AutoModelForCausalLM.from_pretrained(packed)
