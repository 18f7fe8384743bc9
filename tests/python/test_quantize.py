"""From a checkpoint to tokens: the module, the command, the stored form and the examples."""

import copy
import json
import math
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

import tilery
from tilery.compat.transformers import load_quantized, save_quantized
from tilery.nn import LutLinear, quantize_linears

ROOT = Path(__file__).resolve().parents[2]
STORED = ROOT / "tests/files/quantized_format_1"
TOKENS = torch.tensor([[3, 1, 4, 1, 5]])


def network(seed=0):
    torch.manual_seed(seed)
    shared = torch.nn.Linear(64, 64, bias=False)
    return torch.nn.Sequential(shared, torch.nn.ReLU(), shared, torch.nn.Linear(64, 10))


def test_swapped_layers_stay_shared_and_survive_copies_casts_and_state_dicts():
    model, other, x = network(), network(1), torch.randn(64, 5).T
    exact = model(x)
    assert quantize_linears(model, bits=4, group_size=32) == ["0", "2", "3"]
    assert model[0] is model[2]
    out = model(x)
    assert (out - exact).norm() < 0.15 * exact.norm()

    quantize_linears(other, bits=2)
    other.load_state_dict(model.state_dict())
    assert torch.equal(other(x), out)
    assert torch.equal(copy.deepcopy(model)(x), out)
    torch.compiler.reset()
    assert torch.equal(torch.compile(other, fullgraph=True, backend="aot_eager")(x), out)
    torch.testing.assert_close(model.bfloat16()(x.bfloat16()).float(), out, atol=0.02, rtol=0)


def test_a_refused_layer_is_named_and_leaves_the_model_whole():
    model = network()
    model[3].weight.data[2, 7] = math.nan
    with pytest.raises(tilery.Error, match=r"^3: lut_quantize: weight\[2\]\[7\] is nan"):
        quantize_linears(model, bits=4)
    with pytest.raises(tilery.Error, match="skip has 'head'"):
        quantize_linears(model, bits=4, skip=["head"])
    assert not any(isinstance(layer, LutLinear) for layer in model)
    assert quantize_linears(model, bits=4, skip=["3"]) == ["0", "2"]


def test_the_command_writes_a_model_that_generates(cli, refused, pretrained, tmp_path):
    summary = cli("quantize", pretrained, "-o", tmp_path / "a/b", "--json").json()
    assert summary["layers"] == 24 + 1
    body, table, positions = 6 * 12 * 768**2, 50257 * 768, 1024 * 768
    expected_bytes = (4.5 * body + 8.5 * table + 16 * positions) / 8
    assert summary["file_bytes"] == pytest.approx(expected_bytes, rel=0.01)
    assert summary["distance"]["tokens"] > 900
    assert 0 < summary["distance"]["kl"] < 0.1
    code = re.findall(r"```py\n(.*?)```", (ROOT / "docs/quantize.md").read_text(), re.DOTALL)[0]
    exec(code.replace("smol-4bit", str(tmp_path / "a/b")), manual := {})
    model, tokenizer = manual["model"], manual["tokenizer"]
    assert model.config._attn_implementation == "tilery"
    assert model.lm_head.packed is model.transformer.wte.packed
    prompt = tokenizer("One, two, three, four,", return_tensors="pt")
    tokens = model.generate(**prompt, max_new_tokens=3, do_sample=False)
    assert tokenizer.decode(tokens[0]).endswith("four, five, six")

    assert "already exists" in refused("quantize", pretrained, "-o", tmp_path)
    assert "quantised already" in refused("quantize", tmp_path / "a/b", "-o", tmp_path / "c")
    assert "config.json" in refused("quantize", tmp_path, "-o", tmp_path / "c")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_a_folder_with_no_tokenizer_and_a_quantised_tied_head(cli, tmp_path):
    config = transformers.AutoConfig.from_pretrained(STORED)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="tilery")
    model.eval().save_pretrained(tmp_path / "float")
    assert (
        cli("quantize", tmp_path / "float", "-o", tmp_path / "q", "--bits", 2, "--head").code == 0
    )
    quantize_linears(model, bits=2, skip=())
    loaded = load_quantized(tmp_path / "q")
    assert isinstance(loaded.lm_head, LutLinear)
    assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)
    assert (
        load_quantized(tmp_path / "q", dtype=torch.bfloat16)(TOKENS).logits.dtype == torch.bfloat16
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [("bloom", {}), ("mamba", {}), ("t5", {"num_decoder_layers": 1, "d_ff": 32})],
)
def test_models_that_tilerys_attention_does_not_suit_still_run(cli, tmp_path, kind, options):
    torch.manual_seed(0)
    sizes = {"vocab_size": 9, "hidden_size": 32, "num_hidden_layers": 1}
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, **sizes, **options)
    )
    model.eval().save_pretrained(tmp_path / "float")
    assert cli("quantize", tmp_path / "float", "-o", tmp_path / "q").code == 0
    inputs = {"input_ids": TOKENS} | ({"decoder_input_ids": TOKENS} if kind == "t5" else {})
    exact, found = model(**inputs)[0], load_quantized(tmp_path / "q")(**inputs)[0]
    assert 0 < (found - exact).norm() < 0.3 * exact.norm()


def test_skipped_layers_and_a_bare_vocabulary_are_kept(cli, tmp_path):
    config = transformers.GPT2Config(vocab_size=3, n_embd=32, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(source := tmp_path / "float")
    (source / "vocab.json").write_text(json.dumps({"a": 0, "b": 1, "ab": 2}))
    (source / "merges.txt").write_text("#version: 0.2\na b\n")
    summary = cli("quantize", source, "-o", tmp_path / "q", "--skip", "c_proj", "--json").json()
    assert summary["layers"] == 3  # c_attn, c_fc and the tied embedding.
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "q").encode("bab") == [1, 2]
    with pytest.raises(tilery.Error, match="dtype is 'bfloat16', but"):
        load_quantized(tmp_path / "q", dtype="bfloat16")


def test_a_file_of_format_1_opens_with_the_same_weights_and_logits():
    expected = safetensors.torch.load_file(STORED.with_suffix(".expected.safetensors"))
    model = load_quantized(STORED)
    logits = expected.pop("logits")
    assert {model.get_submodule(name).weight.bits for name in expected} == {1, 2, 4}
    for name, weight in expected.items():
        assert torch.equal(model.get_submodule(name).weight.dequantize(), weight)
    # The logits are of those weights in float32, so they differ by the rounding of activations.
    assert (model(TOKENS).logits - logits).norm() < 0.03 * logits.norm()


def rewrite(folder, change):
    path = folder / "tilery.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    change(tensors, metadata)
    safetensors.torch.save_file(tensors, path, metadata)


UP = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t, m: m.update(tilery_format="2"), "tilery_format is 2"),
        (lambda t, m: t.pop(f"{UP}.tables"), f"{UP}.tables is missing"),
        (lambda t, m: t.pop(f"{UP}.scales"), f"{UP}.scales is missing"),
        (lambda t, m: t.pop(f"{UP}.codes"), f"{UP}.codes is missing"),
        (lambda t, m: t.pop("model.norm.weight"), "model.norm.weight is missing"),
        (lambda t, m: t.pop("model.embed_tokens.weight"), "embed_tokens.weight, which is missing"),
        (lambda t, m: t.update(extra=torch.ones(1)), "extra is not a part of this model"),
        (lambda t, m: t.update({"model.norm.weight": torch.ones(1)}), "mismatch for model.norm"),
        (lambda t, m: t[f"{UP}.layout"][2].fill_(1), f"{UP}: .*codes has shape"),
        (lambda t, m: t[f"{UP}.scales"][3].fill_(math.inf), f"{UP}: .*the scale of row 3"),
    ],
)
def test_an_inconsistent_file_is_refused_by_name(tmp_path, change, message):
    folder = shutil.copytree(STORED, tmp_path / "model")
    rewrite(folder, change)
    with pytest.raises(tilery.Error, match=f"tilery.safetensors: .*{message}"):
        load_quantized(folder)


def test_a_truncated_file_and_another_models_config_are_refused(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 8}), "utf-8-sig")
    with pytest.raises(tilery.Error, match=r"gate_proj has shape \(48, 32\), but the config says"):
        load_quantized(folder)
    whole = (folder / "tilery.safetensors").read_bytes()
    for size in (0, 100, len(whole) - 1):
        (folder / "tilery.safetensors").write_bytes(whole[:size])
        with pytest.raises(tilery.Error, match=r"model/tilery\.safetensors: "):
            load_quantized(folder)


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def disk_full(tensors, path, metadata):
        Path(path).write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr("transformers.modeling_utils.safe_save_file", disk_full)
    with pytest.raises(tilery.Error, match="No space left"):
        save_quantized(load_quantized(STORED), tmp_path / "model")
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def example(monkeypatch, capsys, pretrained):
    def run(name, *flags):
        monkeypatch.setattr(sys, "argv", [name, pretrained, "--turns=1", *flags])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_the_generation_example_ranks_the_forms(example):
    lines = example("generate.py", "--tokens=2")[1:]
    divergence = {line[:22].strip(): float(line[22:].split()[3]) for line in lines}
    assert abs(divergence["float32"]) < 1e-3
    assert divergence["4-bit, groups of 32"] < divergence["Q4_0 in float32"]
    assert divergence["Q4_0, imported"] < divergence["2-bit, groups of 32"]


def test_the_speed_example_reports_both(example):
    assert [line.split()[0] for line in example("transformers_speed.py", "--context=8")] == [
        "sdpa",
        "tilery",
    ]
