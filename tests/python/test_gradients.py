"""A derivative through any call is right or refused, in every mode of autograd."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import tilery
import tilery.torch_ops
from tensor_calls import CALLS, MAP, RECORDED, SCALED, SLOTS, as_tuple, normal, prepared
from tilery.compat.flash_attn import flash_attn_with_kvcache

# Each call's float inputs by position, less those that are only overwritten or rounded to integers.
DIFFERENTIABLE = [
    (name, index)
    for name in CALLS
    if name not in ("append_fixed", "lut_quantize", "out_indices")
    for index, x in enumerate(prepared(name)[1])
    if x.is_floating_point() or x.is_complex()
]
TRAINABLE = [
    (name, index)
    for name, index in DIFFERENTIABLE
    if name.startswith(("dispatch_slots", "permute", "combine", "feeds_repeat", "sparse"))
    and name != "sparse_conv3d_weight_grad"
]


def refused():
    return pytest.raises(tilery.Error, match="inference only")


def total(results):
    return sum(x.sum().real for x in as_tuple(results) if x.requires_grad)


def compiled(function, fullgraph=True):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=fullgraph, backend="aot_eager")


@pytest.mark.parametrize(("name", "index"), TRAINABLE)
def test_a_gradient_is_the_slope_of_the_call_whether_compiled_or_not(name, index):
    function, arguments = prepared(name)

    def loss(x, function=function):
        result = as_tuple(function(*arguments[:index], x, *arguments[index + 1 :]))[0]
        return (result * torch.arange(result.numel()).cos().view(result.shape)).sum().real

    x = arguments[index]
    leaf, step = x.clone().requires_grad_(), torch.randn_like(x) / 64
    [found] = torch.autograd.grad(loss(leaf), leaf)
    slope = (loss(x + step) - loss(x - step)) / 2
    assert slope.abs() > 1e-3
    torch.testing.assert_close((found.conj() * step).sum().real, slope, rtol=0, atol=1e-5)
    if name != "dispatch_slots":  # Its size follows from values, which older compilers refuse.
        traced = compiled(function, fullgraph=name in RECORDED)
        assert torch.equal(torch.autograd.grad(loss(leaf, traced), leaf)[0], found)


@pytest.mark.parametrize("name", ["permute", "feeds_repeat"])
def test_copies_of_doubles_have_first_and_second_derivatives(name):
    function, [x] = prepared(name)
    assert torch.autograd.gradcheck(function, x.double().requires_grad_())
    assert torch.autograd.gradgradcheck(function, x.double().requires_grad_())


def test_a_second_derivative_through_a_weights_gradient_is_refused():
    function, arguments = prepared("sparse_conv3d")
    x, weight, _ = (argument.requires_grad_() for argument in arguments)
    [grad] = torch.autograd.grad(function(*arguments).sum(), weight, create_graph=True)
    with refused():
        torch.autograd.grad(grad.square().sum(), x)


def test_a_call_with_out_says_that_this_is_why_it_has_no_backward_pass():
    out = tilery.permute(normal(3, 8).requires_grad_(), SLOTS, out=torch.empty(5, 8))
    with pytest.raises(tilery.Error, match=r"^permute: .* for a call with out="):
        out.sum().backward()


def test_repeats_that_change_before_the_backward_pass_do_not_change_it():
    for repeats in ([2, 1], np.array([2, 1])):
        x = torch.ones(2, requires_grad=True)
        out = tilery.feeds_repeat(x, repeats, 4)
        repeats[0] = 0
        assert torch.autograd.grad(out.sum(), x)[0].tolist() == [2, 1]


@pytest.mark.parametrize(("name", "index"), [x for x in DIFFERENTIABLE if x not in TRAINABLE])
def test_a_backward_pass_to_any_other_input_is_refused(name, index):
    function, arguments = prepared(name)
    leaf = arguments[index].requires_grad_()
    arguments[index] = leaf * 1
    loss = total(function(*arguments))
    with refused():
        torch.autograd.grad(loss, leaf)


@pytest.mark.parametrize(("name", "index"), DIFFERENTIABLE)
def test_a_tangent_is_refused_before_anything_is_written(name, index):
    (function, arguments), (_, before) = prepared(name), prepared(name)
    with forward_ad.dual_level():
        arguments[index] = forward_ad.make_dual(arguments[index], before[index].clone())
        with refused():
            function(*arguments)
    assert all(map(torch.equal, arguments, before))


def test_tensors_without_tangents_pass_in_forward_mode():
    q = normal(3, 2, 8)
    with forward_ad.dual_level():
        found = tilery.attention(q, q, q), torch.ops.tilery.attention(q, q, q)[0]
    assert all(torch.equal(x, tilery.attention(q, q, q)) for x in found)


@pytest.mark.parametrize(
    "attend",
    [lambda q: tilery.attention(q, q, q), lambda q: torch.ops.tilery.attention(q, q, q)[0]],
)
def test_no_way_of_asking_gives_a_derivative(attend):
    q = normal(3, 2, 8)

    def with_tangent(q):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(attend(forward_ad.make_dual(q, q + 1))).tangent

    def jvp(q):
        return torch.func.jvp(attend, (q,), (q,))

    def checkpointed(reentrant):
        checkpoint(attend, q.clone().requires_grad_(), use_reentrant=reentrant).sum().backward()

    for ask in (
        lambda: with_tangent(q),
        lambda: jvp(q),
        lambda: torch.func.grad(lambda q: attend(q).sum())(q),
        lambda: torch.func.jacfwd(attend)(q),
        lambda: checkpointed(True),
        lambda: checkpointed(False),
    ):
        with refused():
            ask()
    for function in (with_tangent, jvp):
        with pytest.raises(RuntimeError, match="inference only"):  # Wrapped by the compiler.
            compiled(function)(q)


ROWS = torch.ones(1, 2, 1, 8)

# The shape of a tensor, and what writes to it from inputs that want no gradient.
WRITES = {
    "attention": (ROWS.shape, lambda to: tilery.attention(ROWS, ROWS, ROWS, out=to)),
    "lse": (
        (1, 2, 1),
        lambda to: tilery.attention(ROWS, ROWS, ROWS, return_lse=True, out=(ROWS.clone(), to)),
    ),
    "merge_attention": (
        ROWS.shape,
        lambda to: tilery.merge_attention([(ROWS, ROWS[..., 0])], out=to),
    ),
    "append_kv": (
        ROWS.shape,
        lambda to: tilery.append_kv(ROWS, ROWS, ROWS.clone(), to, cache_lens=[0]),
    ),
    "lut_linear": ((5,), lambda to: tilery.lut_linear(torch.ones(40), SCALED, out=to)),
    "permute": ((5, 8), lambda to: tilery.permute(torch.ones(3, 8), SLOTS, out=to)),
    "combine": ((3, 8), lambda to: tilery.combine(torch.ones(5, 8), SLOTS, out=to)),
    "feeds_repeat": ((2, 8), lambda to: tilery.feeds_repeat(torch.ones(1, 8), [2], 2, out=to)),
    "sparse_max_pool": ((2, 8), lambda to: tilery.sparse_max_pool(torch.ones(2, 8), MAP, out=to)),
}


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", WRITES)
def test_a_tensor_of_the_graph_that_is_overwritten_loses_its_old_gradient(name, mode):
    shape, write = WRITES[name]
    leaf = torch.ones(2, *shape, requires_grad=True)
    for in_graph, part in [
        (leaf[0] * 2, lambda x: x),
        (leaf * 2, lambda x: x[1]),
        (leaf * 2, lambda x: x.unbind()[1]),
    ]:
        with mode():
            write(part(in_graph))
        with refused():
            in_graph.sum().backward()


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad])
@pytest.mark.parametrize("name", ["attention", "append_kv"])
def test_so_does_one_that_a_compiled_call_overwrites(name, mode):
    (shape, write), whole = WRITES[name], mode is nullcontext

    def made_inside(leaf):
        in_graph = leaf * 2
        with mode():
            write(in_graph)
        return in_graph + 1

    def passed_in(leaf):
        in_graph = leaf * 2
        with mode():
            compiled(write, whole)(in_graph)
        return in_graph + 1

    for forward in (compiled(made_inside, whole), passed_in):
        leaf = torch.ones(shape, requires_grad=True)
        loss = forward(leaf).sum()
        try:
            loss.backward()
        except tilery.Error:
            continue
        assert not leaf.grad.any()


def test_a_parameter_takes_constants_but_nothing_that_wants_a_gradient():
    parameter, learnt = (
        torch.nn.Parameter(torch.zeros(2, *ROWS.shape)),
        ROWS.clone().requires_grad_(),
    )
    with pytest.raises(tilery.Error, match=r"leaf.*no_grad"):
        tilery.attention(ROWS, ROWS, learnt, out=parameter[0])
    assert not parameter.any()
    tilery.attention(ROWS, ROWS, ROWS, out=parameter[0])
    with torch.no_grad():
        tilery.attention(ROWS, ROWS, learnt, out=parameter[1])
    parameter.square().sum().backward()
    assert torch.equal(parameter.grad, torch.full_like(parameter, 2))


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["plain", "compiled"])
@pytest.mark.parametrize("learnt", ["k", "v"])
def test_what_was_appended_cannot_be_differentiated_in_a_later_step(learnt, wrap):
    k_cache, v_cache = (
        torch.zeros(2, 1, 4, 1, 8)
        if wrap is not compiled
        else (torch.zeros(1, 4, 1, 8) for _ in "kv")
    )
    new = {"k": ROWS.clone(), "v": ROWS.clone()}
    new[learnt].requires_grad_()
    lens = torch.tensor([0])
    first = wrap(flash_attn_with_kvcache)(ROWS, k_cache, v_cache, **new, cache_seqlens=lens)
    later = flash_attn_with_kvcache(ROWS, k_cache, v_cache, ROWS, ROWS, cache_seqlens=2)
    for result in (first, later):
        assert torch.equal(result, ROWS)
        with refused():
            result.sum().backward(retain_graph=True)


def test_the_op_ties_a_cache_too():
    cache, learnt = torch.zeros_like(ROWS), ROWS.clone().requires_grad_()
    torch.ops.tilery.append_kv(
        ROWS, learnt, ROWS.clone(), cache, torch.tensor([0]), None, None, None, None
    )
    with refused():
        cache.sum().backward()
