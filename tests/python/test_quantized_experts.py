"""Fused experts, embeddings and tied heads, through the quantiser and `quantize_linears`."""

import copy
import pickle

import pytest
import safetensors.torch
import torch
import transformers
from transformers import AutoModelForCausalLM

import tilery
from tilery._torch import swap
from tilery.compat.transformers import TileryConfig, load_quantized
from tilery.nn import LutEmbedding, LutExperts, LutLinear, quantize_linears
from tiny_decoders import TOKENS, decoder, distance, logits, save_tokenizer

MIXTURES = ["mixtral", "qwen3_moe", "gpt_oss"]


def quantised_while_loading(model, folder, **settings):
    model.save_pretrained(folder)
    config = TileryConfig(**settings)
    return AutoModelForCausalLM.from_pretrained(folder, quantization_config=config)


@pytest.mark.parametrize("kind", MIXTURES)
def test_quantised_experts_compute_what_the_float_ones_do(kind):
    model = decoder(kind)
    floats = model.model.layers[0].mlp.experts
    assert "model.layers.0.mlp.experts" in quantize_linears(model, bits=8)
    # Large enough to reach gpt-oss's clamp.
    x, weights = 5 * torch.randn(9, 64), torch.rand(9, 2)
    ids = torch.rand(9, 4).argsort()[:, :2]
    found = model.model.layers[0].mlp.experts(x, ids, weights)
    # Three matrices and two activations are each rounded by about 0.5%.
    assert 0 < distance(found, floats(x, ids, weights)) < 0.02


@pytest.mark.parametrize("kind", MIXTURES)
def test_a_mixture_is_quantised_as_it_loads_and_is_saved_and_loaded(kind, tmp_path):
    floats = decoder(kind)
    model = quantised_while_loading(floats, tmp_path / "float", bits=3)
    assert model.model.layers[1].mlp.experts.down.weight.bits == 3
    assert model.model.embed_tokens.weight.bits == model.lm_head.weight.bits == 8
    assert model.get_memory_footprint() < floats.get_memory_footprint() / 5
    quantize_linears(floats, bits=3, embedding_bits=8)
    expected = logits(floats)
    assert torch.equal(logits(model), expected)

    for name, saved in [("loaded", model), ("swapped", floats)]:
        saved.save_pretrained(tmp_path / name, max_shard_size="30KB")
        again, report = AutoModelForCausalLM.from_pretrained(
            tmp_path / name, output_loading_info=True
        )
        assert not any(report.values())
        assert torch.equal(logits(again), expected)
    assert torch.equal(logits(pickle.loads(pickle.dumps(copy.deepcopy(again)))), expected)
    assert logits(load_quantized(tmp_path / name, dtype=torch.bfloat16)).dtype == torch.bfloat16


def test_a_mixture_that_has_lost_an_array_is_refused(tmp_path):
    quantised_while_loading(decoder("mixtral"), tmp_path / "float").save_pretrained(tmp_path / "q")
    tensors = safetensors.torch.load_file(path := tmp_path / "q/model.safetensors")
    kept = {name: t.clone() for name, t in tensors.items() if "1.mlp.experts.up.sc" not in name}
    safetensors.torch.save_file(kept, path, {"format": "pt"})
    with pytest.raises(tilery.Error, match=r"1\.mlp\.experts\.up\.scales is missing"):
        AutoModelForCausalLM.from_pretrained(tmp_path / "q")


def test_experts_that_compute_something_else_stay_in_float():
    model = decoder("mixtral")
    model.model.layers[0].mlp.experts.act_fn = torch.nn.Tanh()
    names = quantize_linears(model, bits=4)
    assert [name for name in names if "experts" in name] == ["model.layers.1.mlp.experts"]


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_each_float_matrix_is_dropped_before_the_next_is_fitted(kind, tmp_path, monkeypatch):
    models, held, fit = [], [], swap.fit
    floats = decoder(kind)
    finish = type(floats).post_init

    def count_and_fit(*arguments):
        matrices = [t for name, t in models[0].named_parameters() if "_proj" in name]
        held.append(sum(t.untyped_storage().nbytes() > 4 for t in matrices if not t.is_meta))
        return fit(*arguments)

    monkeypatch.setattr(type(floats), "post_init", lambda m: (models.append(m), finish(m)))
    monkeypatch.setattr(swap, "fit", count_and_fit)
    quantised_while_loading(floats, tmp_path)
    assert held == [0] * (2 * 7 + 2)


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
def test_pipeline_and_generate_batch_write_what_generate_does(kind, tmp_path):
    model = quantised_while_loading(decoder(kind), tmp_path / "float", bits=8)
    model.save_pretrained(tmp_path / "q")
    save_tokenizer(tmp_path / "q")
    options = {"max_new_tokens": 4, "do_sample": False}
    prompts = [TOKENS[0].tolist(), [7, 8, 9]]
    expected = [model.generate(torch.tensor([p]), **options)[0, -4:].tolist() for p in prompts]

    write = transformers.pipeline("text-generation", str(tmp_path / "q"), device="cpu")
    assert isinstance(write.model.lm_head, LutLinear)
    (written,) = write("7 8 9", **options, return_tensors=True)
    assert written["generated_token_ids"] == prompts[1] + expected[1]

    if not hasattr(transformers, "ContinuousBatchingConfig"):
        pytest.skip("generate_batch of transformers 5.0 cannot size its cache on a CPU")
    cache = transformers.ContinuousBatchingConfig(num_blocks=8, block_size=16, max_batch_tokens=32)
    settings = transformers.GenerationConfig(**options, eos_token_id=-1, pad_token_id=0)
    results = model.generate_batch(
        prompts, settings, progress_bar=False, continuous_batching_config=cache
    ).values()
    found = {tuple(result.prompt_ids): result.generated_tokens for result in results}
    assert [found[tuple(prompt)] for prompt in prompts] == expected


@pytest.mark.parametrize("kind", ["llama", "gemma2"])  # Gemma's embedding scales its rows.
def test_a_tied_head_is_held_and_stored_once(kind, tmp_path):
    floats = decoder(kind, tie_word_embeddings=True)
    model = quantised_while_loading(floats, tmp_path / "float")
    rows = floats.model.embed_tokens(TOKENS)
    assert distance(model.model.embed_tokens(TOKENS), rows) < 0.01
    model.save_pretrained(tmp_path / "q")
    names = safetensors.torch.load_file(tmp_path / "q/model.safetensors").keys()
    assert sum(name.endswith(".codes") for name in names) == 2 * 7 + 1

    quantize_linears(floats, bits=4, skip=())
    loaded = load_quantized(tmp_path / "q", attn_implementation=model.config._attn_implementation)
    assert torch.equal(logits(loaded), logits(model))
    for each in (floats, model, loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        each.tie_weights()
        assert isinstance(each.model.embed_tokens, LutEmbedding)
        assert each.half().lm_head.packed is each.model.embed_tokens.packed
        assert logits(each).dtype == torch.half


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_a_meta_model_becomes_a_skeleton_that_takes_a_state_dict(kind, assign):
    model = decoder(kind, tie_word_embeddings=True)
    with torch.device("meta"):
        skeleton = decoder(kind, tie_word_embeddings=True)
    settings = {"bits": 5, "embedding_bits": 8}
    assert quantize_linears(skeleton, **settings) == quantize_linears(model, **settings)
    assert all(tensor.is_meta for tensor in skeleton.state_dict().values())
    assert skeleton.get_memory_footprint() == model.get_memory_footprint()

    if not assign:
        skeleton.to_empty(device="cpu")
    skeleton.load_state_dict(model.state_dict(), assign=assign)
    skeleton.model.rotary_emb = model.model.rotary_emb  # Its buffers are in no state dict.
    assert skeleton.lm_head.packed.data_ptr() == skeleton.model.embed_tokens.packed.data_ptr()
    assert torch.equal(logits(skeleton), logits(model))


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_a_state_dict_with_float_experts_and_a_float_embedding_is_quantised_as_it_loads(kind):
    """Release 0.1 left both in float."""
    old, expected, model = (decoder(kind, tie_word_embeddings=True) for _ in range(3))
    for weight in model.parameters():
        weight.neg_()
    quantize_linears(old, bits=4, skip=["experts", "embed_tokens"])
    assert quantize_linears(model, bits=4, skip=()) == quantize_linears(expected, bits=4, skip=())
    model.load_state_dict(old.state_dict())
    assert torch.equal(logits(model), logits(expected))


def test_a_mixture_and_its_embedding_compile():
    model = decoder("mixtral", num_hidden_layers=1)
    quantize_linears(model, bits=4, embedding_bits=8)

    def run(tokens):
        return model.model.layers[0].mlp(model.model.embed_tokens(tokens))

    torch.compiler.reset()
    assert torch.equal(torch.compile(run, fullgraph=True, backend="aot_eager")(TOKENS), run(TOKENS))


def test_an_embedding_gives_its_dequantised_rows_and_refuses_others():
    torch.manual_seed(0)
    weights = tilery.lut_quantize(torch.randn(50, 40), bits=8)
    assert torch.equal(LutEmbedding(weights)(TOKENS), weights.dequantize()[TOKENS])
    with pytest.raises(tilery.Error, match="50"):
        LutEmbedding(weights)(torch.tensor([50]))
    with pytest.raises(tilery.Error, match=r"gate has shape \(50, 40\), but must be \[E, N, K\]"):
        LutExperts(weights, weights, weights)


def test_skip_leaves_experts_and_embeddings(tmp_path):
    skip = ["0.mlp.experts", "embed_tokens"]
    model = quantised_while_loading(decoder("mixtral", num_hidden_layers=1), tmp_path, skip=skip)
    assert type(model.model.embed_tokens) is torch.nn.Embedding
    assert not isinstance(model.model.layers[0].mlp.experts, LutExperts)
    assert isinstance(model.lm_head, LutLinear)
