"""`lut_grouped_linear` and `lut_moe`. tests/cpp has them on every kernel, with guard pages."""

import math
import pickle

import numpy as np
import pytest
import torch

import tilery
from tilery._tools.bench import lut_moe as bench
from tilery._tools.bench import measure
from tilery._torch.lut_moe import lut_grouped_linear_op, lut_moe_op
from tilery.torch_ops import weights_tensor


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


ACTIVATIONS = {
    "silu": lambda g, u: g * sigmoid(g) * u,
    "gelu": lambda g, u: g * (1 + np.vectorize(math.erf)(g / 2**0.5)) / 2 * u,
    "gelu_tanh": lambda g, u: g * (1 + np.tanh((2 / np.pi) ** 0.5 * (g + 0.044715 * g**3))) / 2 * u,
    "relu": lambda g, u: np.maximum(g, 0) * u,
    "swiglu_oai": lambda g, u: (
        (low := np.minimum(g, 1.5)) * sigmoid(1.702 * low) * (u.clip(-1.5, 1.5) + 1)
    ),
}


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def experts(rng, count, n, k, bits=4, group_size=32):
    return tilery.lut_quantize(normal(rng, count, n, k) / k**0.5, bits=bits, group_size=group_size)


def layer(rng, tokens=9, top_k=3, count=5, hidden=70, inner=45):
    """Some ids are -1, and some tokens name an expert twice."""
    return {
        "x": normal(rng, tokens, hidden),
        "topk_idx": rng.integers(-1, count, (tokens, top_k)),
        "topk_weights": rng.random((tokens, top_k), np.float32),
        "gate": experts(rng, count, inner, hidden),
        "up": experts(rng, count, inner, hidden),
        "down": experts(rng, count, hidden, inner),
    }


def with_biases(rng, case):
    names = ("gate", "up", "down")
    return case | {f"{name}_bias": normal(rng, *case[name].shape[:2]) for name in names}


def only(case, tokens):
    return case | {name: case[name][tokens] for name in ("x", "topk_idx", "topk_weights")}


def in_float64(x, weights, bias):
    return x.astype(float) @ weights.dequantize().astype(float).T + (0 if bias is None else bias)


def by_lut_linear(x, weights, bias):
    return tilery.lut_linear(x.astype(np.float32), weights, bias).astype(float)


def reference(case, activation="silu", multiply=in_float64):
    def project(name, expert, rows):
        bias = case.get(f"{name}_bias")
        return multiply(rows, case[name].expert(expert), None if bias is None else bias[expert])

    out = np.zeros(case["x"].shape)
    for expert in set(case["topk_idx"].ravel().tolist()) - {-1}:
        tokens, choices = np.nonzero(case["topk_idx"] == expert)
        rows = case["x"][tokens]
        joined = ACTIVATIONS[activation](project("gate", expert, rows), project("up", expert, rows))
        shares = case["topk_weights"][tokens, choices, None]
        np.add.at(out, tokens, shares * project("down", expert, joined))
    return out


def assert_within_rounding(found, expected):
    """A step of int8 is at most 1/63 of a span's largest value, which is about 2.5 times its root
    mean square. An error is a step over sqrt(12), and three such add up at random."""
    bound = 3**0.5 * 2.5 / 63 / 12**0.5
    assert np.linalg.norm(found - expected) <= bound * np.linalg.norm(expected)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_layer_with_biases_agrees_with_float64(rng, activation):
    case = with_biases(rng, layer(rng, tokens=30))
    found = tilery.lut_moe(**case, activation=activation, limit=1.5)
    assert_within_rounding(found, reference(case, activation))
    # The two gelus differ by less than that. With the same roundings, a token is off only if one
    # of its values falls on the other side of a step.
    errors = np.abs(found - reference(case, activation, by_lut_linear)).max(axis=1)
    assert np.sort(errors)[-3] < 1e-5


@pytest.mark.parametrize(
    "bits", [(4, 4, 4), (2, 4, 6), (8, 3, 5)], ids=lambda bits: "-".join(map(str, bits))
)
def test_the_three_matrices_may_each_have_their_own_form(rng, isa, bits):
    case = layer(rng, tokens=40, hidden=130, inner=200)
    case["gate"] = experts(rng, 5, 200, 130, bits[0])
    case["up"] = experts(rng, 5, 200, 130, bits[1], group_size=64)
    case["down"] = experts(rng, 5, 130, 200, bits[2], group_size=20)
    assert_within_rounding(tilery.lut_moe(**case), reference(case))


@pytest.mark.parametrize("skew", [0, 0.9, 1])
def test_a_tokens_bits_owe_nothing_to_its_batch_or_the_threads(rng, skew):
    case = layer(rng, tokens=300, hidden=330, inner=200)
    case["topk_idx"][rng.random((300, 3)) < skew] = 2
    tilery.set_num_threads(1)
    whole = tilery.lut_moe(**case)
    assert_within_rounding(whole, reference(case))
    for threads in (1, 2, 3, 7):
        tilery.set_num_threads(threads)
        for tokens in (slice(None), slice(299, None), slice(4, 7), rng.permutation(300)[:50]):
            assert np.array_equal(tilery.lut_moe(**only(case, tokens)), whole[tokens])


def test_a_long_prompt_goes_in_passes_and_a_bad_id_in_the_last_writes_nothing(rng):
    case = layer(rng, tokens=1001, top_k=8, count=3, hidden=8, inner=2100)
    sizes = {"top_k": 8, "experts": 3, "hidden": 8, "intermediate": 2100}
    forms = {name: case[name] for name in ("gate", "up", "down")}
    plan = tilery.plan_lut_moe(tokens=1001, **sizes, **forms)
    assert {tile["end"][0] for tile in plan.to_dict()["tiles"]} == {3}
    whole = tilery.lut_moe(**case, plan=plan)
    tokens = np.r_[0, 330:338, 664:672, 1000]
    assert np.array_equal(whole[tokens], tilery.lut_moe(**only(case, tokens)))

    case["topk_idx"][1000, 7] = 3
    out = np.full_like(whole, 5)
    with pytest.raises(tilery.Error, match=r"topk_idx\[1000\]\[7\] is 3, but there are 3 experts"):
        tilery.lut_moe(**case, out=out)
    assert (out == 5).all()


def test_nan_stays_in_its_token_and_no_expert_gives_zeros(rng):
    case = layer(rng)
    case["topk_idx"][3:6] = [[0, 1, 2], [-1, -1, -1], [0, -1, 2]]
    clean = tilery.lut_moe(**case)
    case["x"][3:5, 7] = case["topk_weights"][4] = case["topk_weights"][5, 1] = np.nan
    for activation in ACTIVATIONS:
        found = tilery.lut_moe(**case, activation=activation)
        assert np.isnan(found[3]).all()
        assert np.isfinite(np.delete(found, 3, 0)).all()
        assert not found[4].any()
    assert np.array_equal(np.delete(tilery.lut_moe(**case), 3, 0), np.delete(clean, 3, 0))


def test_no_tokens_give_no_rows_and_no_choices_give_zeros(rng):
    assert tilery.lut_moe(**layer(rng, tokens=0)).shape == (0, 70)
    out = np.ones((9, 70), np.float32)
    assert tilery.lut_moe(**layer(rng, top_k=0), out=out) is out
    assert not out.any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_are_rounded_only_at_the_end_and_rows_may_be_strided(rng, dtype):
    case = layer(rng)
    x = torch.from_numpy(normal(rng, 9, 2, 70)).to(dtype)[:, 0]
    shares = torch.from_numpy(case["topk_weights"]).to(dtype)
    wide = tilery.lut_moe(**case | {"x": x.float(), "topk_weights": shares.float()})
    out = torch.zeros(9, 2, 70, dtype=dtype)
    ids = np.asfortranarray(case["topk_idx"], np.int32)
    tilery.lut_moe(**case | {"x": x, "topk_weights": shares, "topk_idx": ids}, out=out[:, 1])
    assert torch.equal(out[:, 1], wide.to(dtype))
    assert not out[:, 0].any()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("topk_idx", lambda c: c["topk_idx"] * 0 - 2, r"topk_idx\[0\]\[0\] is -2"),
        ("topk_idx", lambda c: c["topk_idx"] * 0 + 2**32, "is 4294967296, but there are 5"),
        ("topk_idx", lambda c: c["topk_idx"][1:], "but x has 9 tokens"),
        ("topk_idx", lambda c: c["topk_weights"], "topk_idx is float32"),
        ("topk_weights", lambda c: c["topk_weights"][:, 1:], r"must be \[9, 3\]"),
        ("x", lambda c: c["x"][:, 1:], r"gate has shape \[5, 45, 70\]"),
        ("x", lambda c: c["x"][None], r"must be \[tokens, H\]"),
        ("gate", lambda c: c["gate"].expert(0), r"gate has shape \[45, 70\], but must be \[E"),
        ("gate", lambda c: c["x"], "must be LutWeights"),
        ("up", lambda c: c["down"], "up has shape .* but must have gate's"),
        ("down", lambda c: c["up"], r"down has shape .* but must be \[5, 70, 45\]"),
        ("activation", lambda c: "tanh", "activation is 'tanh', but must be silu"),
        ("limit", lambda c: math.nan, "limit is .* but must be above 0"),
        ("down_bias", lambda c: c["x"], r"down_bias has shape \[9, 70\], but must be \[5, 70\]"),
        ("out", lambda c: c["x"], "out overlaps another argument"),
    ],
)
def test_a_bad_layer_is_refused_by_name(rng, name, change, message):
    case = layer(rng)
    with pytest.raises(tilery.Error, match=f"^lut_moe: .*{message}"):
        tilery.lut_moe(**case | {name: change(case)})


def test_a_plan_can_be_checked_stored_and_used_for_any_routing(rng):
    case = layer(rng)
    sizes = {"tokens": 9, "top_k": 3, "experts": 5, "hidden": 70, "intermediate": 45}
    sizes |= {name: case[name] for name in ("gate", "up", "down")}
    plan = pickle.loads(pickle.dumps(tilery.plan_lut_moe(**sizes)))
    stored = plan.to_dict()
    assert tilery.check(stored) == []
    assert {f.kind for f in tilery.check(stored | {"tiles": stored["tiles"][1:]})} == {"gap"}
    for other in (case, layer(rng)):
        assert np.array_equal(tilery.lut_moe(**other, plan=plan), tilery.lut_moe(**other))
    for other, message in [
        (only(case, slice(8)), r"\[tokens, top_k\] = \[9, 3\]"),
        (layer(rng, count=6), r"\[E, I, H\] = \[5, 45, 70\]"),
        (case | {"up": experts(rng, 5, 45, 70, group_size=7)}, "up of 4 bits in groups of"),
    ]:
        with pytest.raises(tilery.Error, match=f"the plan was made for {message}"):
            tilery.lut_moe(**other, plan=plan)
    with pytest.raises(tilery.Error, match="is not a CPU"):
        tilery.plan_lut_moe(**sizes, target="H100")


@pytest.mark.parametrize(
    ("k", "offsets"),
    [(70, [0, 1, 1, 9, 400]), (70, [3, 3, 390, 390, 395]), (50_000, [1, 2, 150, 150, 399])],
)
def test_grouped_rows_have_the_bits_of_lut_linear(rng, k, offsets):
    n = 130 if k < 100 else 3  # The long rows take several passes.
    weights, x, bias = experts(rng, 4, n, k), normal(rng, 400, k), normal(rng, 4, n)
    expected = np.zeros((400, n), np.float32)
    for e, rows in enumerate(map(slice, offsets, offsets[1:])):
        expected[rows] = tilery.lut_linear(x[rows], weights.expert(e), bias[e])
    for threads in (1, 3):
        tilery.set_num_threads(threads)
        plan = tilery.plan_lut_grouped_linear(
            m=400, experts=4, n=n, k=k, bits=4, group=weights.group
        )
        assert tilery.check(plan.to_dict()) == []
        out = np.full_like(expected, np.nan)
        tilery.lut_grouped_linear(x, weights, offsets, bias, plan=plan, out=out)
        assert np.array_equal(out, expected)


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([0, 4], r"offsets has shape \[2\], but must be \[3\]"),
        ([0, 2, 5], r"offsets\[2\] is 5, but x has 4 rows"),
        ([-1, 2, 4], r"offsets\[0\] is -1"),
        ([0, 3, 2], r"offsets\[2\] is 2, but must be at least offsets\[1\], which is 3"),
    ],
)
def test_bad_offsets_are_refused(rng, offsets, message):
    with pytest.raises(tilery.Error, match=f"^lut_grouped_linear: {message}"):
        tilery.lut_grouped_linear(normal(rng, 4, 8), experts(rng, 2, 3, 8), offsets)


def test_the_ops_take_packed_bytes_and_any_strides_and_pass_opcheck(rng):
    case = with_biases(rng, layer(rng))
    given = {
        name: torch.from_numpy(np.asfortranarray(value))
        if isinstance(value, np.ndarray)
        else weights_tensor(value)
        for name, value in case.items()
    }
    tensors = list(given.values())
    x, offsets = case["x"], torch.tensor([0, 2, 2, 3, 8, 9])
    for op, arguments, expected in [
        (
            lut_moe_op,
            (*tensors[:6], "swiglu_oai", 1.5, *tensors[6:]),
            tilery.lut_moe(**case, activation="swiglu_oai", limit=1.5),
        ),
        (
            lut_grouped_linear_op,
            (given["x"], given["up"], 45, offsets, given["up_bias"]),
            tilery.lut_grouped_linear(x, case["up"], offsets, case["up_bias"]),
        ),
    ]:
        assert np.array_equal(op(*arguments), expected)
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def test_the_benchmark_takes_a_file_of_routing_and_notices_a_wrong_answer(
    cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(measure, "_TURN_SECONDS", 0)
    monkeypatch.setattr(bench, "HIDDEN", 128)
    monkeypatch.setattr(bench, "INTERMEDIATE", 96)
    (tmp_path / "ids.csv").write_text("e0,e1\n0,9\n-1,3\n3,4\n")
    command = ("bench", "lut_matmul", "--routing", tmp_path / "ids.csv", "--turns=1", "--json")
    rows = cli(*command).json()["results"]
    assert [(row["op"], row["unit"], row["ok"]) for row in rows] == [
        ("lut_moe", "B/s", True),
        ("lut_moe", "OP/s", True),
    ]
    right = tilery.lut_moe
    monkeypatch.setattr(tilery, "lut_moe", lambda *a, **more: right(*a, **more, activation="relu"))
    assert cli(*command).code == 1
