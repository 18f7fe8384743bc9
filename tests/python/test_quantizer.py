"""Quantised models through transformers' own calls, and what `tilery quantize` keeps or refuses."""

import copy
import json
import pickle
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from transformers import AutoModel, AutoModelForCausalLM
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

import tilery
from tilery.compat.transformers import TileryConfig, load_quantized, save_quantized
from tilery.nn import LutLinear, quantize_linears
from tiny_models import build

STORED = Path(__file__).resolve().parents[1] / "files/quantized_format_1"
TOKENS = torch.tensor([[3, 1, 4, 1, 5]])
UP = "model.layers.0.mlp.up_proj"


def llama(seed=0):
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(STORED)).eval()


def logits(model):
    return model(TOKENS).logits


@pytest.fixture
def source(tmp_path):
    llama().save_pretrained(tmp_path / "float")
    return tmp_path / "float"


def change_tensors(folder, change):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    change(tensors)
    safetensors.torch.save_file(tensors, path, {"format": "pt"})


def change_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def quantised_in_memory(source):
    quantize_linears(model := llama(), bits=4, skip=())
    return model


def quantised_in_part(source):
    quantize_linears((model := llama()).model.layers[0].mlp, bits=2)
    return model


def swapped_by_hand(source):
    model = llama()
    codes, tables = torch.randint(2, (48, 32)).byte(), torch.tensor([[[-1, 1]]], dtype=torch.int8)
    weights = tilery.lut_pack(codes, tables, bits=1, group=(48, 32))
    model.model.layers[0].mlp.up_proj = LutLinear(weights)
    model.lm_head = LutLinear.from_float(model.lm_head, bits=4)
    return model


def sharing_undeclared_parts(source):
    model = AutoModelForCausalLM.from_pretrained(source)
    model.config.tie_word_embeddings = False
    attention = model.model.layers[0].self_attn
    attention.v_proj = attention.k_proj
    quantize_linears(model, bits=4)
    return model


def quantised_while_loading(source):
    return AutoModelForCausalLM.from_pretrained(source, quantization_config=TileryConfig(head=True))


def of_format_1(source):
    return load_quantized(STORED, attn_implementation="sdpa")


@pytest.mark.parametrize(
    "make",
    [
        quantised_in_memory,
        quantised_in_part,
        swapped_by_hand,
        sharing_undeclared_parts,
        quantised_while_loading,
        of_format_1,
    ],
)
def test_save_pretrained_keeps_the_logits_however_the_model_was_quantised(make, source, tmp_path):
    model = make(source)
    expected = logits(model)
    model.tie_weights()
    for name, shard_size in [("whole", "1GB"), ("shards", "2KB")]:
        model.save_pretrained(tmp_path / name, max_shard_size=shard_size)
        model, report = AutoModelForCausalLM.from_pretrained(
            tmp_path / name, output_loading_info=True
        )
        assert not any(report.values())
        model.tie_weights()
        assert torch.equal(logits(model), expected)
    assert torch.equal(logits(pickle.loads(pickle.dumps(copy.deepcopy(model)))), expected)
    assert torch.equal(
        AutoModel.from_pretrained(tmp_path / name)(TOKENS)[0], model.model(TOKENS)[0]
    )
    assert logits(model.half()).dtype == torch.half


def test_quantising_while_loading_equals_quantising_afterwards(source):
    found, expected = quantised_while_loading(source), quantised_in_memory(source)
    assert torch.equal(logits(found), logits(expected))
    assert found.get_memory_footprint() < llama().get_memory_footprint() / 3
    with pytest.raises(tilery.Error, match="bits is 7"):
        TileryConfig(bits=7)


def test_transformers_alone_refuses_the_folder(source, tmp_path, monkeypatch):
    quantised_in_part(source).save_pretrained(tmp_path / "q")
    monkeypatch.delitem(AUTO_QUANTIZATION_CONFIG_MAPPING, "tilery")
    with pytest.raises(RuntimeError, match="mismatched"):
        AutoModelForCausalLM.from_pretrained(tmp_path / "q")


@pytest.mark.parametrize("array", ["codes", "tables", "scales", "layout"])
def test_from_pretrained_refuses_a_layer_that_lacks_an_array(source, tmp_path, array):
    save_quantized(quantised_in_part(source), tmp_path / "q")
    change_tensors(tmp_path / "q", lambda tensors: tensors.pop(f"{UP}.{array}"))
    with pytest.raises(tilery.Error, match=f"{UP}.*{array} is missing"):
        AutoModelForCausalLM.from_pretrained(tmp_path / "q")


def test_each_layer_comes_back_with_the_arrays_that_it_had(source, tmp_path):
    save_quantized(swapped_by_hand(source), tmp_path / "q")
    model = load_quantized(tmp_path / "q")
    assert model.get_submodule(UP).weight.array_names == ("codes", "tables", "layout")
    assert model.lm_head.weight.array_names == ("codes", "tables", "scales", "layout")


def test_a_loaded_model_does_not_follow_its_file(source, tmp_path):
    for seed in (0, 1):
        quantize_linears(model := llama(seed), bits=4)
        save_quantized(model, tmp_path / str(seed))
    models = {
        tmp_path / "0": load_quantized(tmp_path / "0"),
        source: quantised_while_loading(source),
    }
    for folder, model in models.items():
        expected = logits(model)
        with (folder / "model.safetensors").open("r+b") as file:
            file.write((tmp_path / "1/model.safetensors").read_bytes())
        assert torch.equal(logits(model), expected)


def test_layers_that_another_thread_builds_meanwhile_are_untouched(monkeypatch):
    built, real = [], transformers.LlamaModel.post_init

    def post_init(model):
        thread = threading.Thread(target=lambda: built.append(torch.nn.Linear(2, 2)))
        thread.start()
        thread.join()
        real(model)

    monkeypatch.setattr(transformers.LlamaModel, "post_init", post_init)
    load_quantized(STORED)
    assert [layer.weight.device.type for layer in built] == ["cpu"]


@pytest.mark.parametrize(
    ("kind", "options", "dtype"),
    [("t5", {}, torch.float16), ("deepseek_v3", {"first_k_dense_replace": 0}, torch.bfloat16)],
)
def test_what_from_pretrained_keeps_in_float32_stays_so(cli, tmp_path, kind, options, dtype):
    model, inputs = build(kind, **options)
    model.save_pretrained(tmp_path / "float")
    assert cli("quantize", tmp_path / "float", "-o", tmp_path / "q").code == 0
    floats = type(model).from_pretrained(tmp_path / "float", dtype=dtype)
    wanted = {name: tensor.dtype for name, tensor in floats.state_dict().items()}
    assert set(wanted.values()) == {dtype, torch.float32}
    wanted = {name: kept for name, kept in wanted.items() if ".experts." not in name}
    quantize_linears(floats, bits=4)
    for quantised in (load_quantized(tmp_path / "q", dtype=dtype), floats):
        for name, kept in wanted.items():
            layer, _, last = name.rpartition(".")
            assert getattr(quantised.get_submodule(layer), last).dtype == kept, name
        assert quantised(**inputs).logits.isfinite().all()
        if kind == "t5":  # Whose results outgrow float16.
            last = quantised.encoder.block[0].layer[1].DenseReluDense.wo
            assert last(torch.ones(last.in_features, dtype=dtype)).dtype == torch.float32


@pytest.mark.parametrize(
    ("kind", "head", "left"),
    [
        ("afmoe", "AfmoeForCausalLM", {"gate", "lm_head"}),
        ("hunyuan_v1_moe", "HunYuanMoEV1ForCausalLM", {"wg", "lm_head"}),
        ("bert", "BertForSequenceClassification", {"classifier"}),
        ("distilbert", "DistilBertForQuestionAnswering", {"qa_outputs"}),
        ("falcon", "FalconForTokenClassification", {"classifier"}),
    ],
)
def test_routers_and_heads_are_left_unless_asked_for(kind, head, left):
    options = {"head_dim": 8} if kind == "hunyuan_v1_moe" else {}
    model, inputs = build(kind, getattr(transformers, head), **options)

    def floats():
        layers = model.named_modules()
        return {name.split(".")[-1] for name, m in layers if isinstance(m, torch.nn.Linear)}

    quantize_linears(model, bits=4)
    assert floats() == left
    quantize_linears(model, bits=4, skip=())
    assert not floats()
    assert model(**inputs)[0].isfinite().all()


def as_fp8(tensors):
    tensors[f"{UP}.weight"] = tensors[f"{UP}.weight"].to(torch.float8_e4m3fn)


@pytest.mark.parametrize(
    ("config", "change", "message"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, len, "by bitsandbytes"),
        ({"quant_method": "their_fp8"}, as_fp8, "by their_fp8"),
        (None, as_fp8, f"{UP}.weight is F8_E4M3"),
        (None, lambda t: t.update({f"{UP}.weight_scale": torch.ones(1)}), f"{UP}.weight_scale is"),
        (None, lambda t: t.pop(f"{UP}.weight"), f"{UP}.weight is missing"),
        (None, lambda t: t.update({f"{UP}.weight": torch.ones(3, 32)}), f"mismatch for {UP}"),
        (None, lambda t: t[f"{UP}.weight"][2].fill_(torch.nan), f"{UP}: lut_quantize: weight[2]"),
    ],
)
def test_a_source_that_is_no_whole_float_model_is_refused(refused, source, config, change, message):
    change_tensors(source, change)
    if config:
        change_config(source, quantization_config=config)
    assert message in refused("quantize", source, "-o", source.parent / "q", "--head")
    assert list(source.parent.iterdir()) == [source]


def test_tensors_that_the_model_does_not_use_are_named(cli, source):
    change_tensors(source, lambda tensors: tensors.update({"pooler.weight": torch.ones(1)}))
    assert "does not use them: pooler.weight." in cli("quantize", source, "-o", source / "q").out


def test_every_file_but_the_old_weights_is_kept(cli, source, tmp_path):
    kept = ["preprocessor_config.json", "1_Pooling/config.json", "2_Dense/model.safetensors"]
    kept += ["LICENSE", "tokenizer.model", "additional_chat_templates/tools.jinja"]
    kept += ["speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"]
    left = ["pytorch_model.bin", "onnx/model.onnx", "onnx/config.json", ".git/HEAD"]
    for name in kept + left:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(json.dumps({"name": name}))
    (source / "modules.json").write_text(json.dumps([{"path": ""}, {"path": "2_Dense"}]))
    out = tmp_path / "q"
    assert "as other forms of the float model: onnx." in cli("quantize", source, "-o", out).out
    found = {str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()}
    own = {"config.json", "generation_config.json", "model.safetensors", "modules.json"}
    assert found == {*kept, *own}
    assert all(json.loads((out / name).read_text()) == {"name": name} for name in kept)


def test_a_folder_whose_config_does_not_say_that_it_is_quantised_loads(cli, source, tmp_path):
    """Under release 0.1, `save_pretrained` wrote such a one."""
    out = tmp_path / "q"
    assert cli("quantize", source, "-o", out).code == 0
    tokens = torch.arange(6)[None]
    expected = load_quantized(out)(tokens).logits
    config = json.loads((out / "config.json").read_text())
    del config["quantization_config"]
    (out / "config.json").write_text(json.dumps(config))
    assert torch.equal(load_quantized(out)(tokens).logits, expected)


def test_the_current_folder_is_filled_and_keeps_its_mode(cli, source, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir(mode=0o700)
    before = here.stat().st_ino
    monkeypatch.chdir(here)
    assert cli("quantize", source, "-o", ".").code == 0
    assert (here.stat().st_ino, stat.S_IMODE(here.stat().st_mode)) == (before, 0o700)
    assert isinstance(load_quantized(".").get_submodule(UP), LutLinear)


def test_sigterm_during_the_write_leaves_nothing(source):
    script = """
import signal, sys, transformers.modeling_utils
from tilery._tools.cli.main import main
transformers.modeling_utils.safe_save_file = lambda *a, **k: signal.raise_signal(signal.SIGTERM)
sys.exit(main(sys.argv[1:]))
"""
    command = [sys.executable, "-c", script, "quantize", source, "-o", source.parent / "q"]
    assert subprocess.run(command).returncode in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert list(source.parent.iterdir()) == [source]


def test_save_pretrained_writes_the_state_dict_that_it_is_given(tmp_path):
    model, other = llama(), llama(seed=1)
    for each in (model, other):
        quantize_linears(each, bits=4)
    model.save_pretrained(tmp_path, state_dict=other.state_dict() | {"extra": torch.ones(2)})
    assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(tmp_path)), logits(other))
    assert "extra" in safetensors.torch.load_file(tmp_path / "model.safetensors")
