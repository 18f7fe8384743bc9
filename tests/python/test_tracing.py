"""Under each of PyTorch's tracers, a call is recorded or refused."""

import itertools

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import tilery
from tensor_calls import CALLS, RECORDED, UNRECORDED, as_tuple, normal, prepared

pytestmark = [
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.trace.* is deprecated"),
]

# Older compilers run these between their graphs, or cannot take their constants and sizes.
WITH_WEIGHTS = ("lut_linear", "lut_matmul", "lut_grouped_linear", "lut_moe")
NEED_A_RECENT_COMPILER = {
    *((name, t) for name in WITH_WEIGHTS for t in ("compile", "export")),
    *((name, "strict_export") for name in (*WITH_WEIGHTS, "permute", "combine")),
    ("dispatch_slots", "compile"),
}
recent_compiler = pytest.mark.skipif(torch.__version__ < "2.16", reason="needs PyTorch 2.16")


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def compiled(function, arguments, **options):
    torch.compiler.reset()
    traced = torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)
    traced(*arguments)
    return traced


class PassingMode(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        return op(*arguments, **(options or {}))


def under_a_mode(function, arguments):
    def run(*others):
        with PassingMode():
            return function(*others)

    run(*arguments)
    return run


TRACERS = {
    "compile": compiled,
    "export": lambda f, xs: torch.export.export(Wrapped(f), tuple(xs), strict=False).module(),
    "strict_export": lambda f, xs: torch.export.export(Wrapped(f), tuple(xs), strict=True).module(),
    "make_fx": lambda f, xs: make_fx(f)(*xs),
    "pre_dispatch": lambda f, xs: make_fx(f, pre_dispatch=True)(*xs),
    "jit": lambda f, xs: torch.jit._trace.trace(f, tuple(xs), check_trace=False),
    "mode": under_a_mode,
}


def assert_same_as_eager(name, traced):
    """On other inputs than it was traced with. What it writes to is compared too."""
    (function, theirs), (_, ours) = prepared(name, 1), prepared(name, 1)
    found, wanted = as_tuple(traced(*ours)), as_tuple(function(*theirs))
    torch.testing.assert_close((*found, *ours), (*wanted, *theirs), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "tracer"),
    [
        pytest.param(*case, marks=[recent_compiler] * (case in NEED_A_RECENT_COMPILER))
        for case in itertools.product(RECORDED, TRACERS)
    ],
)
def test_a_call_on_tensors_is_recorded(name, tracer):
    assert_same_as_eager(name, TRACERS[tracer](*prepared(name)))


@pytest.mark.parametrize("tracer", ["export", "make_fx", "pre_dispatch", "jit", "mode"])
@pytest.mark.parametrize("name", UNRECORDED)
def test_a_call_that_has_no_op_is_refused(name, tracer):
    with pytest.raises(tilery.Error, match="cannot record it"):
        TRACERS[tracer](*prepared(name))


@pytest.mark.filterwarnings("ignore:Dynamo does not know|Graph break")
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[recent_compiler] * (n == "out_indices")) for n in UNRECORDED]
)
def test_a_call_that_has_no_op_runs_between_compiled_graphs(name):
    assert_same_as_eager(name, compiled(*prepared(name), fullgraph=False))


@pytest.mark.parametrize("name", ["sparse_conv3d", "voxelize"])
def test_a_call_that_has_no_op_runs_while_flops_are_counted(name):
    def counted(*arguments):
        with FlopCounterMode(display=False):
            return prepared(name)[0](*arguments)

    assert_same_as_eager(name, counted)


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
@pytest.mark.parametrize("name", [name for name in CALLS if name != "out_indices"])
def test_transforms_are_refused(name, transform):
    function, arguments = prepared(name)
    with pytest.raises(tilery.Error, match="transform"):
        transform(function)(*(x[None] if transform is torch.vmap else x for x in arguments))


def test_symbolic_tracing_is_refused():
    with pytest.raises(tilery.Error, match="q is a Proxy"):
        torch.fx.symbolic_trace(lambda q: tilery.attention(q, q, q))


def test_fake_tensors_give_the_shapes():
    with FakeTensorMode():
        q = torch.empty(5, 2, 8)
        o, lse = tilery.attention(q[1:], q, q[..., :6], return_lse=True)
    assert (o.shape, lse.shape) == ((4, 2, 6), (4, 2))


def test_numpy_arrays_are_constants_to_a_tracer():
    ones = np.ones((2, 1, 8), np.float32)
    traced = make_fx(lambda x: x + torch.from_numpy(tilery.attention(ones, ones, ones)))(normal(8))
    assert torch.equal(traced(torch.ones(8)), torch.full((2, 1, 8), 2.0))


@recent_compiler
def test_a_decode_step_is_one_graph_for_every_length_and_follows_its_weights():
    def step(x, k_cache, v_cache, lens, weights):
        q, k, v = tilery.lut_linear(x, weights).view(-1, 1, 3, 2, 8).unbind(2)
        tilery.append_kv(k, v, k_cache, v_cache, cache_lens=lens)
        options = {"kv_lens": lens + 1, "return_lse": True}
        old = tilery.attention(q, k_cache, v_cache, **options | {"kv_lens": lens})
        new = tilery.attention(q, k_cache, v_cache, kv_starts=lens, **options)
        return tilery.merge_attention([old, new])[0]

    torch.compiler.reset()
    traced = torch.compile(step, fullgraph=True, dynamic=True)
    ours, theirs = ([torch.zeros(3, 6, 2, 8) for _ in "kv"] for _ in range(2))
    layers = [tilery.lut_quantize(normal(48, 40), bits=4) for _ in range(2)]
    for length, weights in enumerate(layers * 6):
        x, lens = normal(3, 40), torch.tensor([length % 6, 0, 2])
        assert torch.equal(traced(x, *ours, lens, weights), step(x, *theirs, lens, weights))
        assert all(map(torch.equal, ours, theirs))


@pytest.mark.filterwarnings("ignore:Dynamo does not know|Graph break")
def test_a_compiled_function_keeps_its_layers_apart():
    def layers(x, first, second):
        return tilery.lut_linear(tilery.lut_linear(x, first), second)

    a, b = (tilery.lut_quantize(normal(40, 40), bits=4) for _ in range(2))
    traced = compiled(layers, [x := normal(3, 40), a, b], fullgraph=False)
    for weights in [(a, b), (b, a), (b, b)]:
        assert torch.equal(traced(x, *weights), layers(x, *weights))


def test_a_compiled_call_refuses_fractional_lengths():
    with pytest.raises(tilery.Error, match="kv_lens"):
        compiled(lambda q: tilery.attention(q, q, q, kv_lens=[1.5]), [normal(1, 2, 1, 8)])


@recent_compiler
def test_lists_and_numbers_go_to_the_device_of_the_tensors():
    """The meta device stands for a GPU. Lengths stay on the host, where the planner reads them."""

    def step(q, cache):
        options = {"page_table": [[0]], "k_scale": 0.5, "v_scale": [0.5]}
        tilery.append_kv(q, q, cache, cache, cache_lens=[0], fixed_scales=True, **options)
        return tilery.attention(q, cache, cache, kv_lens=[1], sinks=[0], alibi_slopes=1, **options)

    q = torch.empty(1, 1, 1, 8, device="meta")
    graph = make_fx(step, tracing_mode="fake")(q, q.to(torch.int8)).graph
    places = {
        (node.target.name(), parameter.name): value.meta["val"].device.type
        for node in graph.nodes
        if getattr(node.target, "namespace", None) == "tilery"
        for parameter, value in zip(node.target._schema.arguments, node.args, strict=False)
        if isinstance(value, torch.fx.Node)
    }
    assert len(places) == 17
    assert {name for (_, name), place in places.items() if place == "cpu"} == {
        "cache_lens",
        "kv_lens",
    }
