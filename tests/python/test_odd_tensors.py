"""Arrays whose values are not simply in their memory are refused. Reading one could crash."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch._subclasses import FakeTensorMode
from torch.distributed import _functional_collectives as collectives
from torch.distributed._tensor import DTensor, Replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.two_tensor import TwoTensor

import tilery
from tensor_calls import SLOTS


@pytest.fixture(scope="module")
def mesh():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


def resized(x, size):
    view = x[1:]
    view.untyped_storage().resize_(size)
    return view


def escaped_from_vmap(x):
    kept = []
    torch.vmap(lambda row: kept.append(row[1:]) or row)(x[None])
    return kept[0]


# Each takes a tensor, and gives an odd one without its first row.
KINDS = {
    "distributed": lambda x, mesh: DTensor.from_local(x, mesh, [Replicate()], run_check=False)[1:],
    "collective": lambda x, mesh: collectives.AsyncCollectiveTensor(x)[1:],
    "wrapper": lambda x, mesh: TwoTensor(x, x.clone())[1:],
    "fake": lambda x, mesh: FakeTensorMode().from_tensor(x[1:]),
    "meta": lambda x, mesh: x.to("meta")[1:],
    "functional": lambda x, mesh: torch._to_functional_tensor(x[1:]),
    "batched": lambda x, mesh: escaped_from_vmap(x),
    "zeros": lambda x, mesh: torch._efficientzerotensor(x.shape, dtype=x.dtype)[1:],
    "nested": lambda x, mesh: torch.nested.nested_tensor(list(x[1:])),
    "freed": lambda x, mesh: resized(x, 0),
    "shrunk": lambda x, mesh: resized(x, x.nbytes - 1),
    "masked": lambda x, mesh: np.ma.masked_equal(x[1:].numpy(), 1),
}

Q = torch.ones(3, 1, 8)

# The shape and dtype of an argument, and a call that takes it.
USES = {
    "input": (Q.shape, Q.dtype, lambda x: tilery.attention(x, Q, Q)),
    "out": (Q.shape, Q.dtype, lambda x: tilery.attention(Q, Q, Q, out=x)),
    "ids": ((3, 2), torch.int64, lambda x: tilery.dispatch_layout(x, 4, 2)),
    "weights": ((3, 8), Q.dtype, lambda x: tilery.lut_quantize(x, bits=4)),
    "bytes": ((3, 8), torch.complex64, lambda x: tilery.permute(x, SLOTS)),
}


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", KINDS)
def test_an_odd_tensor_is_refused(kind, use, mesh):
    (rows, *others), dtype, call = USES[use]
    call(torch.ones(rows, *others, dtype=dtype))
    with pytest.raises(tilery.Error):
        call(KINDS[kind](torch.ones(rows + 1, *others, dtype=dtype), mesh))


@pytest.mark.parametrize("kind", ["freed", "shrunk", "zeros", "functional", "fake", "masked"])
def test_so_are_odd_lengths(kind):
    with pytest.raises(tilery.Error, match="kv_lens"):
        tilery.attention(Q, Q, Q, q_lens=[3], kv_lens=KINDS[kind](torch.ones(2, dtype=int), None))


@pytest.mark.parametrize(("kind", "way"), [("distributed", "to_local"), ("collective", "wait")])
def test_the_refusal_names_a_way_that_works(kind, way, mesh):
    odd = KINDS[kind](torch.ones(4, 1, 8), mesh)
    with pytest.raises(tilery.Error, match=rf"attention: v is a .*{way}\(\)"):
        tilery.attention(Q, Q, odd)
    assert torch.equal(tilery.attention(Q, Q, getattr(odd, way)()), Q)


def test_subclasses_that_hold_their_own_values_are_read():
    class Tagged(torch.Tensor):
        pass

    for v in (Q.as_subclass(Tagged), np.ma.masked_equal(Q.numpy(), 7)):
        assert torch.equal(tilery.attention(Q, Q, v), Q)
