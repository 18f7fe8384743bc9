import copy
import random

import pytest
import torch

import tilery
from tilery.nn import LutLinear, quantize_linears


def random_weights(pick, scaled):
    n, k, bits = (
        pick.choice([1, 100, 4500]),
        pick.choice([0, 77, 640, 2048]),
        pick.choice([1, 2, 4]),
    )
    group = (pick.choice([1, 16, 48, n]), pick.choice([7, 32, 96, 128, 256, 4096]))
    groups = (-(-n // group[0]), -(-k // group[1]))
    codes = torch.randint(2**bits, (n, k), dtype=torch.uint8)
    tables = torch.randint(-128, 128, (*groups, 2**bits), dtype=torch.int8)
    dtype = pick.choice([torch.float32, torch.float16, torch.bfloat16])
    scales = (torch.randn(n, groups[1]) / 64).to(dtype) if scaled else None
    return tilery.lut_pack(codes, tables, bits=bits, group=group, scales=scales)


@pytest.mark.parametrize("seed", range(60))
def test_integer_results_equal_the_cpus(seed):
    pick = random.Random(seed)
    weights = random_weights(pick, scaled=False)
    n, k = weights.shape
    m, start = pick.choice([0, 1, 2, 16, 17, 64, 600]), pick.choice([0, 0, 1])
    x = torch.randint(-128, 128, (m, k + start), dtype=torch.int8)
    out_dtype = pick.choice(["int32", "int8", "float16", "bfloat16", "float32"])
    options = {"bias": torch.randint(-99999, 99999, (n,), dtype=torch.int32)}
    if out_dtype != "int32":
        options["scale"] = pick.choice([0.001, torch.randn(n) / 999])
    if out_dtype == "int8":
        options["offset"] = pick.choice([-3, torch.randn(n) * 50])
    expected = tilery.lut_matmul(x[:, start:], weights, out_dtype=out_dtype, **options)
    options = {name: v.cuda() if torch.is_tensor(v) else v for name, v in options.items()}
    found = tilery.lut_matmul(
        x.cuda()[:, start:], weights.to("cuda"), out_dtype=out_dtype, **options
    )
    assert torch.equal(found.cpu(), expected)


@pytest.mark.parametrize("seed", range(40))
def test_lut_linear_is_within_the_rounding_of_x_and_keeps_a_rows_bits(seed):
    pick = random.Random(seed)
    weights = random_weights(pick, scaled=seed % 8 > 0).to("cuda")
    n, k = weights.shape
    dtype = pick.choice([torch.float32, torch.float16, torch.bfloat16])
    x, bias = (torch.randn(shape, device="cuda").to(dtype) / 8 for shape in [(3, 200, k), (n,)])
    dense = weights.dequantize().cuda().double()
    expected = x.double() @ dense.T + bias
    found = tilery.lut_linear(x, weights, bias)
    # Errors of up to half a step of 1/127 add up as roots of squares do, to 6 sigma.
    rounding = (x.abs().max() if k else 0) * dense.norm(dim=1) * 6 / 127 / 12**0.5
    assert ((found - expected).abs() <= rounding + expected.abs() * torch.finfo(dtype).eps).all()
    for rows in (1, 40):
        assert torch.equal(tilery.lut_linear(x[1, :rows], weights, bias), found[1, :rows])


# For each type: the weights and bytes of a block, and where its float16 numbers lie.
GGUF_BLOCKS = {
    "Q2_K": (256, 84, [80, 82]),
    "Q3_K": (256, 110, [108]),
    "Q4_K": (256, 144, [0, 2]),
    "Q5_K": (256, 176, [0, 2]),
    "Q6_K": (256, 210, [208]),
    "IQ4_XS": (256, 136, [0]),
    "Q4_1": (32, 20, [0, 2]),
    "Q5_0": (32, 22, [0]),
    "Q5_1": (32, 24, [0, 2]),
    "Q8_0": (32, 34, [0]),
}


def random_gguf(name, n, k):
    weights, size, halves = GGUF_BLOCKS[name]
    blocks = torch.randint(256, (n, k // weights, size), dtype=torch.uint8)
    for at in halves:
        blocks[..., at : at + 2] = (torch.randn(n, k // weights, 1) / 4096).half().view(torch.uint8)
    return tilery.lut_from_gguf(blocks.view(n, -1), name)


def random_gptq(n, k, group):
    """4-bit codes with zero points and an order."""
    groups = -(-k // group)
    arrays = {
        "codes": torch.randint(256, (n, k // 2), dtype=torch.uint8),
        "tables": torch.arange(16, dtype=torch.int8).repeat(1, groups, 1),
        "scales": (torch.randn(n, groups) / 64).half(),
        "zeros": torch.randint(16, (n, groups), dtype=torch.uint8),
        "order": torch.randperm(k, dtype=torch.int32),
        "layout": torch.tensor([2, k, 4, n, group]),
    }
    return tilery.lut_from_arrays(arrays)


@pytest.mark.parametrize("kind", [*GGUF_BLOCKS, 7, 30, 128])
def test_format_2_loses_nothing_and_keeps_a_rows_bits(kind):
    n, k = 4500, 1280
    weights = random_gguf(kind, n, k) if kind in GGUF_BLOCKS else random_gptq(n, k, kind)
    assert weights.format == 2
    weights, dense = weights.to("cuda"), weights.dequantize().cuda().double()
    # int8 holds these exactly, so only float32's rounding is left: at most once for each k.
    x = torch.randint(-1, 2, (300, k), device="cuda") * torch.rand(300, 1, device="cuda")
    found = tilery.lut_linear(x, weights)
    bound = x.abs().sum(1, keepdim=True) * dense.abs().amax(1) * k * 2**-24
    assert ((found - x.double() @ dense.T).abs() <= bound).all()
    for rows in (1, 16, 40):
        assert torch.equal(tilery.lut_linear(x[:rows], weights), found[:rows])


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("m", [2, 600])
def test_one_large_value_does_not_erase_its_neighbours(bits, m):
    weights = tilery.lut_quantize(torch.randn(4500, 1024), bits=bits).to("cuda")
    dense = weights.dequantize().cuda().double()
    usual = torch.randn(m, 1024, device="cuda")
    x = usual.clone()
    x[::2, 5] = 300
    found, expected = tilery.lut_linear(x, weights), x.double() @ dense.T
    # Against the neighbours' part alone, as if the large value's weights were zero.
    assert ((found - expected).norm(dim=1) < 0.05 * (usual.double() @ dense.T).norm(dim=1)).all()
    assert torch.equal(found[1::2], tilery.lut_linear(usual, weights)[1::2])
    assert torch.equal(found[:1], tilery.lut_linear(x[:1], weights))


def test_a_row_that_is_not_finite_spoils_only_itself():
    weights = tilery.lut_quantize(torch.randn(40, 256), bits=4).to("cuda")
    x = torch.randn(3, 256, device="cuda")
    x[0, 5], x[2, 200] = torch.nan, torch.inf
    assert tilery.lut_linear(x, weights).isfinite().sum(1).tolist() == [0, 40, 0]


def test_refusals_name_the_device_or_the_value(reported):
    codes, tables = torch.ones(4, 32, dtype=torch.uint8), torch.ones(1, 1, 2, dtype=torch.int8)
    weights = tilery.lut_pack(codes, tables, bits=1, group=(4, 32))
    x = torch.ones(1, 32, dtype=torch.int8, device="cuda")
    with pytest.raises(tilery.Error, match=r"weights are on the CPU; move them with weights\.to"):
        tilery.lut_matmul(x, weights)
    with pytest.raises(tilery.Error, match=r"weight is on cuda:0, .* no GPU kernel"):
        tilery.lut_quantize(x.float(), bits=4)
    with pytest.raises(tilery.Error, match=r"LutWeights\.to: the weights have 3 experts"):
        tilery.lut_quantize(torch.randn(3, 4, 32), bits=4).to("cuda")
    bias = torch.tensor([0, 0, 2**31 - 1, 0], dtype=torch.int32).cuda()
    assert "bias[2] is 2147483647" in reported(
        lambda: tilery.lut_matmul(x, weights.to("cuda"), bias=bias)
    )


@pytest.mark.parametrize("bits", [4, 8])
def test_a_module_follows_its_model_and_is_captured_and_compiled(captured, bits):
    layer = LutLinear.from_float(torch.nn.Linear(256, 70), bits=bits)
    x = torch.randn(5, 256)
    expected = layer(x)
    moved, x = copy.deepcopy(copy.deepcopy(layer).cuda()), x.cuda()
    assert moved.weight.device == torch.device("cuda:0")
    graph, out = captured(lambda: moved(x))
    graph.replay()
    assert (out.cpu() - expected).abs().max() < 3 / 127 * expected.abs().max()
    with torch.no_grad():
        assert torch.equal(torch.compile(moved, fullgraph=True, backend="aot_eager")(x), out)
    moved.load_state_dict(layer.state_dict())
    assert torch.equal(moved(x), out)
    assert torch.equal(tilery.lut_linear(x, moved.weight, moved.bias), out)
    moved.state_dict()["packed"].copy_(
        LutLinear.from_float(torch.nn.Linear(256, 70), bits=bits).packed
    )
    assert not torch.equal(moved(x), out)
    moved.load_state_dict(layer.state_dict())
    assert torch.equal(moved.cpu()(x.cpu()), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_transformers_model_runs_on_both_operators(dtype):
    transformers = pytest.importorskip("transformers")
    import tilery.compat.transformers  # noqa: F401

    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 99}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)
    model = transformers.LlamaForCausalLM(config).to("cuda", dtype).eval().requires_grad_(False)
    ids, mask = torch.randint(99, (2, 90), device="cuda"), torch.ones(2, 90, device="cuda")
    mask[1, :30] = 0

    def logits():
        return model(ids, attention_mask=mask).logits[:, 30:].float()

    expected = logits()
    model.set_attn_implementation("tilery")
    assert (logits() - expected).abs().max() < 32 * torch.finfo(dtype).eps * expected.abs().max()
    quantize_linears(model, bits=4, group_size=32)
    assert torch.cosine_similarity(logits().flatten(), expected.flatten(), 0) > 0.95
