"""A tiny model of each architecture is quantised, saved, loaded and run.

A seeded sample runs by default, and all of them with FULL=1.
"""

import copy

import pytest
import torch

from tilery._torch.fused_experts import recognise
from tilery._torch.layers import weight_of
from tilery.compat.transformers import load_quantized
from tilery.nn import LutEmbedding, LutExperts, LutLinear, quantize_linears
from tiny_models import Unbuildable, build, quiet, swept, tensors_of

PAST_FAILURES = [
    *("afmoe", "diffusion_gemma", "falcon", "hunyuan_v1_moe", "mamba2", "mask2former", "rwkv"),
    *("olmo", "siglip_vision_model"),
]


def run(model, inputs):
    torch.manual_seed(0)  # Some models draw masks or noise even in eval mode.
    return tensors_of(model(**copy.deepcopy(inputs)))


def follow_experts(layer, quantised):
    recipe = recognise(layer)
    for name in ("gate_up_proj", "down_proj"):
        for part, matrix in recipe.split(name, getattr(layer, name)).items():
            matrix.copy_(getattr(quantised, part).weight.dequantize())

    def compare(layer, arguments, options, exact):
        found = quantised(*arguments, **options)
        # x and the activations are each rounded to int8, by less than 1% of their norms.
        assert (found - exact).norm() <= 0.03 * exact.norm()
        return found

    layer.register_forward_hook(compare, with_kwargs=True)


def follow(layer, quantised):
    """Gives a float layer the dequantised weights, and compares the two layers in each call.

    The quantised result goes on, because a random model can make anything of a small difference.
    """
    weight = quantised.weight.dequantize()
    layer.weight = torch.nn.Parameter(layer.weight.clone(), False)  # It may be tied.
    weight_of(layer).copy_(weight)
    if isinstance(quantised, LutEmbedding):  # Which rounds nothing more.
        return

    def compare(layer, arguments, options, exact):
        (x,) = (*arguments, *options.values())
        found = quantised(x)
        # A step of x is at most 1/63 of its row's largest value, and rounding costs half a step.
        bound = x.abs().amax(-1, keepdim=True) / 126 * weight.abs().sum(1) + 1e-5 * exact.abs()
        assert not ((found - exact).abs() > bound).any()
        return found

    layer.register_forward_hook(compare, with_kwargs=True)


@pytest.mark.parametrize("kind", swept(PAST_FAILURES, sample=6))
@torch.no_grad()
def test_a_saved_model_computes_what_its_dequantised_weights_do(kind, cli, tmp_path):
    with quiet():
        try:
            built, inputs = build(kind)
        except Unbuildable as error:
            pytest.skip(f"cannot be built: {error}"[:200])
        try:
            built.save_pretrained(tmp_path / "float")
            floats, report = type(built).from_pretrained(
                tmp_path / "float", attn_implementation="eager", output_loading_info=True
            )
            outputs = run(floats, inputs).keys()
        except Exception as error:
            pytest.skip(f"transformers cannot save, load and run it: {error!r}"[:200])

        result = cli("quantize", tmp_path / "float", "-o", tmp_path / "q", "--no-measure")
        if result.code != 0:
            if report["missing_keys"]:
                assert f"{min(report['missing_keys'])} is missing" in result.err
                pytest.skip(f"transformers cannot save, load and run it: {result.err}")
            assert "has no linear layer to quantise" in result.err
            assert quantize_linears(floats, bits=4, embedding_bits=8) == []
            pytest.skip("refused: it has no linear layer to quantise")
        assert run(load_quantized(tmp_path / "q"), inputs).keys() == outputs

        loaded = load_quantized(tmp_path / "q", attn_implementation="eager")
        stored = loaded.state_dict()
        for name, tensor in floats.state_dict().items():
            if name in stored:  # What stays in float may be rounded to 16 bits.
                torch.testing.assert_close(stored[name], tensor, rtol=2**-8, atol=2**-24)
                tensor.copy_(stored[name])
        # As in a loaded model. PyTorch picks other kernels for weights that want gradients.
        in_memory = copy.deepcopy(floats.requires_grad_(False))
        names = quantize_linears(in_memory, bits=4, embedding_bits=8)
        kinds = LutLinear | LutEmbedding | LutExperts
        modules = loaded.named_modules(remove_duplicate=False)
        assert [name for name, layer in modules if isinstance(layer, kinds)] == names
        found = run(loaded, inputs)
        torch.testing.assert_close(found, run(in_memory, inputs), rtol=0, atol=0)

        for layer, name in {floats.get_submodule(name): name for name in names}.items():
            quantised = loaded.get_submodule(name)
            (follow_experts if isinstance(quantised, LutExperts) else follow)(layer, quantised)
        torch.testing.assert_close(found, run(floats, inputs))
