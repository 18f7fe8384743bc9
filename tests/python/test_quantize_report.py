"""The size of the folder that `tilery quantize` writes, and the distance that it reports."""

import wave

import numpy as np
import PIL.Image
import pytest
import torch
import transformers
from transformers import AutoModel, AutoModelForCausalLM

from tilery.compat.transformers import TileryConfig, load_quantized
from tiny_decoders import decoder, distance, save_tokenizer

IDS = torch.randint(1, 80, (1, 50), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "text.txt").write_text(" ".join(map(str, IDS[0].tolist())))
    return path


def saved(model, folder):
    model.save_pretrained(folder / "float")
    save_tokenizer(folder / "float")
    return folder / "float"


def weight_bytes(folder):
    return (folder / "model.safetensors").stat().st_size


def vision_model():
    """Five sixths of it is the convolution that embeds patches, which is not quantised."""
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.ViTConfig(**sizes, num_hidden_layers=1, image_size=48, patch_size=24)
    return transformers.ViTModel(config).eval()


def test_each_wider_width_is_larger_and_nearer_and_all_are_below_float16(cli, text, tmp_path):
    source = saved(model := decoder("llama"), tmp_path)
    model.half().save_pretrained(tmp_path / "half")
    sizes, divergences = [], []
    for bits in (1, 2, 3, 4, 5, 6, 8):
        out = tmp_path / str(bits)
        summary = cli("quantize", source, "-o", out, "--bits", bits, "--sample", text, "--json")
        assert summary.json()["file_bytes"] == weight_bytes(out) < weight_bytes(tmp_path / "half")
        sizes.append(weight_bytes(out))
        divergences.append(summary.json()["distance"]["kl"])
    assert sizes == sorted(set(sizes))
    assert divergences == sorted(set(divergences), reverse=True)
    loaded = load_quantized(tmp_path / "3")
    layers = loaded.model.layers[0].mlp.up_proj, loaded.model.embed_tokens, loaded.lm_head
    assert [(x.weight.bits, x.weight.group[1]) for x in layers] == [(3, 32), (8, 32), (8, 32)]


@pytest.mark.parametrize(("kind", "dtype"), [("llama", torch.float32), ("mixtral", torch.bfloat16)])
def test_the_kl_is_from_the_source_computed_in_float32(cli, text, tmp_path, kind, dtype):
    source = saved(decoder(kind, max_position_embeddings=32).to(dtype), tmp_path)
    found = cli("quantize", source, "-o", tmp_path / "q", "--sample", text, "--json").json()
    models = load_quantized(tmp_path / "q"), AutoModelForCausalLM.from_pretrained(source).float()
    ours, exact = (
        torch.cat([model(window).logits[0] for window in IDS.split(32, 1)]).log_softmax(-1)
        for model in models
    )
    kl = torch.nn.functional.kl_div(ours, exact, reduction="batchmean", log_target=True).item()
    same = (ours.argmax(1) == exact.argmax(1)).double().mean().item()
    expected = {"kl": kl, "same_top_token": same, "tokens": 50}
    assert found["distance"] == pytest.approx(expected, rel=1e-3)
    said = cli("quantize", source, "-o", tmp_path / "r", "--sample", text).out
    assert f"KL from the float model: {kl:.4f}, over 50 tokens" in " ".join(said.split())


def test_a_model_that_predicts_no_tokens_gets_a_relative_error(cli, text, tmp_path):
    source = saved(floats := decoder("llama").model, tmp_path)
    found = cli("quantize", source, "-o", tmp_path / "q", "--sample", text, "--json").json()
    expected = distance(load_quantized(tmp_path / "q")(IDS)[0], floats(IDS)[0])
    assert found["distance"] == pytest.approx({"relative_error": expected}, rel=1e-3)


def test_a_model_that_is_mostly_left_in_float32_still_ends_below_float16(cli, tmp_path):
    (model := vision_model()).save_pretrained(tmp_path / "float")
    model.half().save_pretrained(tmp_path / "half")
    assert cli("quantize", tmp_path / "float", "-o", tmp_path / "q").code == 0
    model = AutoModel.from_pretrained(tmp_path / "float", quantization_config=TileryConfig())
    model.save_pretrained(tmp_path / "r")
    assert weight_bytes(tmp_path / "q") == weight_bytes(tmp_path / "r")
    assert weight_bytes(tmp_path / "q") < weight_bytes(tmp_path / "half")
    pixels = torch.randn(1, 3, 48, 48)
    assert torch.equal(AutoModel.from_pretrained(tmp_path / "q")(pixels)[0], model(pixels)[0])


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_floats_outside_float16s_range_keep_their_size(tmp_path, factor):
    model = vision_model()
    weight = model.embeddings.patch_embeddings.projection.weight.data.mul_(factor)
    model.save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path, quantization_config=TileryConfig())
    found = model.embeddings.patch_embeddings.projection.weight
    torch.testing.assert_close(found, weight, rtol=2**-8, atol=0)


def test_a_picture_is_measured_on_only_if_it_is_given(cli, refused, text, rng, tmp_path):
    (model := vision_model()).save_pretrained(source := tmp_path / "float")
    settings = '{"image_processor_type": "ViTImageProcessor", "size": {"height": 48, "width": 48}}'
    (source / "preprocessor_config.json").write_text(settings)
    image = rng.integers(256, size=(48, 48, 3), dtype=np.uint8)
    PIL.Image.fromarray(image).save(picture := tmp_path / "a.png")

    found = cli("quantize", source, "-o", tmp_path / "q", "--sample", picture, "--json").json()
    pixels = torch.from_numpy(image).permute(2, 0, 1)[None] / 127.5 - 1
    expected = distance(load_quantized(tmp_path / "q")(pixels)[0], model(pixels)[0])
    assert found["distance"] == pytest.approx({"relative_error": expected}, rel=0.02)
    found = cli("quantize", source, "-o", tmp_path / "r", "--json").json()
    assert found["distance"] is None
    assert "give --sample a picture" in found["not_measured"]
    assert "must be a picture" in refused(
        "quantize", source, "-o", tmp_path / "s", "--sample", text
    )


def test_a_sound_is_brought_to_the_models_rate(cli, refused, text, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    convolutions = {"conv_dim": [32], "conv_kernel": [40], "conv_stride": [40]}
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(**sizes, **convolutions, num_hidden_layers=1)
    transformers.Wav2Vec2Model(config).save_pretrained(source := tmp_path / "float")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(source)

    errors = []
    for rate, channels in [(16000, 1), (44100, 2)]:
        tones = np.sin(2 * np.pi * np.outer(np.arange(rate // 10) / rate, [130, 970])).sum(1)
        with wave.open(sound := str(tmp_path / f"{rate}.wav"), "wb") as file:
            file.setparams((channels, 2, rate, 0, "NONE", ""))
            file.writeframes((9000 * tones).astype(np.int16).repeat(channels).tobytes())
        found = cli("quantize", source, "-o", tmp_path / str(rate), "--sample", sound, "--json")
        errors.append(found.json()["distance"]["relative_error"])
    assert 0 < errors[0] == pytest.approx(errors[1], rel=0.02)
    assert "WAV file" in refused("quantize", source, "-o", tmp_path / "s", "--sample", text)


def test_what_cannot_be_measured_is_said_and_bad_options_are_refused_first(cli, refused, tmp_path):
    decoder("llama").save_pretrained(source := tmp_path / "float")
    (tmp_path / "empty.txt").write_text("\n")
    for options, message in [
        (["--sample", tmp_path / "absent.txt"], "absent.txt"),
        (["--sample", tmp_path / "empty.txt"], "empty.txt: it is empty"),
        (["--bits", 7], "invalid choice"),
        (["--group-size", 2], "no smaller than float16"),
    ]:
        assert message in refused("quantize", source, "-o", tmp_path / "q", *options)
    for options, reason in [([], "the model has no tokenizer"), (["--no-measure"], "--no-measure")]:
        result = cli("quantize", source, "-o", tmp_path / f"q{len(options)}", *options)
        assert result.code == 0
        assert f"was not measured: {reason}" in " ".join(result.out.split())


def test_a_real_model_at_8_bits_is_within_a_kl_of_0_005(cli, tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    summary = cli("quantize", model, "-o", tmp_path / "out", "--bits=8", "--json").json()
    assert 0 < summary["distance"]["kl"] < 0.005
