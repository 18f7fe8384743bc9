"""`LutLinear` does what any module does: it is saved, loaded, moved, shared and traced."""

import copy
import io
import math
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import Linear, Sequential
from torch.nn.utils import parametrizations, prune

import tilery
from tilery.nn import LutLinear, quantize_linears

STORED = Path(__file__).resolve().parents[1] / "files/layers_format_1"
X = torch.randn(5, 40, generator=torch.Generator().manual_seed(0))


def network(seed=0, bits=4, group_size=32):
    torch.manual_seed(seed)
    model = Sequential(Linear(40, 20), torch.nn.ReLU(), Linear(20, 7, bias=False))
    quantize_linears(model, bits=bits, group_size=group_size)
    return model


def through_torch_save(value, **options):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, **options)


def by_copying_into_the_state_dict(source, target, folder):
    for name, tensor in target.state_dict().items():
        tensor.copy_(source.state_dict()[name])


def by_distributed_checkpoint(source, target, folder):
    torch.distributed.checkpoint.save(source.state_dict(), checkpoint_id=folder)
    torch.distributed.checkpoint.load(target.state_dict(), checkpoint_id=folder)


def by_safetensors(source, target, folder):
    safetensors.torch.save_model(source, folder / "a")
    safetensors.torch.load_model(target, folder / "a")


def by_torch_save(source, target, folder):
    target.load_state_dict(through_torch_save(source.state_dict(), weights_only=True))


def by_way_of_meta(source, target, folder):
    assert target.to("meta")(X.to("meta")).shape == (5, 7)
    with pytest.raises(tilery.Error, match="from a loaded LutLinear"):
        target.to_empty(device="cpu")[0].packed.zero_(), target(X)
    target.load_state_dict(source.state_dict())


def by_assigning_to_meta(source, target, folder):
    target.to("meta").load_state_dict(source.state_dict(), assign=True)
    assert target[2].packed.data_ptr() == source[2].packed.data_ptr()
    assert target[2].weight.device == torch.device("cpu")


def by_assigning_weights(source, target, folder):
    target[0].weight, target[0].bias = source[0].weight, source[0].bias
    target[2].weight = tilery.lut_from_arrays(source[2].weight.to_arrays())


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize(
    "transfer",
    [
        by_copying_into_the_state_dict,
        by_distributed_checkpoint,
        by_safetensors,
        by_torch_save,
        by_way_of_meta,
        by_assigning_to_meta,
        by_assigning_weights,
    ],
)
def test_a_model_takes_on_another_ones_weights(transfer, tmp_path):
    source, target = network(0), network(1)
    assert not torch.equal(target(X), source(X))
    transfer(source, target, tmp_path)
    assert torch.equal(target(X), source(X))


def test_a_functional_call_uses_the_given_weights_and_restores_its_own():
    model, other = network(0), network(1, bits=2)
    assert torch.equal(torch.func.functional_call(model, other.state_dict(), (X,)), other(X))
    assert torch.equal(model(X), network(0)(X))


def test_the_weights_are_held_once_and_loading_changes_no_one_elses():
    weights = tilery.lut_quantize(X, bits=4)
    expected = weights.dequantize()
    with torch.inference_mode():
        layer = LutLinear(weights)
    twin = copy.deepcopy(layer)
    assert sum(tensor.nbytes for tensor in layer.buffers()) == layer.weight.nbytes == weights.nbytes
    layer.load_state_dict(LutLinear(tilery.lut_quantize(-X, bits=4)).state_dict())
    assert torch.equal(weights.dequantize(), expected)
    assert torch.equal(twin.weight.dequantize(), expected)
    assert not torch.equal(layer.weight.dequantize(), expected)


@pytest.mark.parametrize(
    "cast", [lambda m: m.half(), lambda m: m.to(torch.half), lambda m: m.type(torch.half)]
)
def test_a_cast_changes_the_dtype_and_no_weight(cast):
    model = network()
    expected = model[2].weight.dequantize()
    assert model[2].weight.dtype == torch.float32
    assert cast(model)[2].weight.dtype == pickle.loads(pickle.dumps(model))[2].weight.dtype
    assert model[2].weight.dtype == torch.half
    assert torch.equal(model[2].weight.dequantize(), expected)


def test_a_shared_layer_runs_in_a_spawned_worker_and_so_do_bare_weights():
    model, weights = network(), tilery.lut_quantize(X, bits=4)
    view, expected = model[0].weight, model(X)
    assert model.share_memory()[0].packed.is_shared()
    assert torch.equal(tilery.lut_linear(X, view, model[0].bias), model[0](X))
    dataset = torch.utils.data.Subset(X, range(5))
    dataset.weights = weights
    loader = torch.utils.data.DataLoader(
        dataset, None, collate_fn=model, num_workers=1, multiprocessing_context="spawn"
    )
    assert torch.equal(torch.stack(list(loader)), expected)


def assert_is_the_stored_model(model):
    expected = torch.load(STORED / "expected.pt", weights_only=True)
    for index, layer in enumerate(model):
        weight, bias = expected[f"{index}.weight"], expected.get(f"{index}.bias")
        assert torch.equal(layer.weight.dequantize(), weight)
        x = X[:, : layer.in_features]
        exact = torch.nn.functional.linear(x, weight, bias)
        assert (layer(x) - exact).norm() < 0.03 * exact.norm()


def other_model_of_the_stored_shapes():
    shapes = [(40, 20, True), (20, 18, False), (18, 9, True)]
    layers = [LutLinear.from_float(Linear(*shape), bits=2, group_size=8) for shape in shapes]
    codes, tables = torch.zeros(3, 9, dtype=torch.uint8), torch.zeros(1, 1, 2, dtype=torch.int8)
    return Sequential(*layers, LutLinear(tilery.lut_pack(codes, tables, bits=1, group=(3, 9))))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("name", ["arrays.pt", "packed.pt"])
def test_a_stored_state_dict_loads_whatever_its_bits_and_groups(name, assign):
    model = other_model_of_the_stored_shapes()
    model.load_state_dict(torch.load(STORED / name, weights_only=True), assign=assign)
    assert_is_the_stored_model(model)


def test_a_stored_pickle_opens_as_a_whole_module():
    model = torch.load(STORED / "model.pt", weights_only=False)
    assert_is_the_stored_model(model)
    assert model.state_dict().keys() == other_model_of_the_stored_shapes().state_dict().keys()
    assert model.half()[1].weight.dtype == torch.half


@pytest.mark.parametrize(
    ("name", "key"),
    [("packed.pt", "1.packed")]
    + [("arrays.pt", f"1.{array}") for array in ("codes", "tables", "scales", "layout")],
)
def test_a_missing_key_is_named_and_its_layer_is_left(name, key):
    model, state = other_model_of_the_stored_shapes(), torch.load(STORED / name, weights_only=True)
    before = model[1].weight.dequantize()
    del state[key]
    with pytest.raises(RuntimeError, match=f'Missing key.*"{key}"'):
        model.load_state_dict(state)
    assert tuple(model.load_state_dict(state, strict=False)) == ([key], [])
    assert torch.equal(model[1].weight.dequantize(), before)


def overwritten(start, *values):
    def change(packed):
        packed[start : start + len(values)] = torch.tensor(values)
        return packed

    return change


# A header of 64 bytes; then 2 panels of 5 lines of codes, 64 scales, and tables.
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (overwritten(0, 0), "of this or an earlier release"),
        (overwritten(8, 200), "bytes, but should have"),
        (overwritten(16, 39), r"shape \(20, 39\), but the layer has \(20, 40\)"),
        (overwritten(64 + 640, 0x80, 0x7F), "the scale of row 0, columns 0 on, is inf"),
        (overwritten(52, 0), "a table holds"),
        (lambda packed: packed[:-1], "bytes, but should have"),
        (lambda packed: packed.half(), "is not a tensor from"),
    ],
)
def test_damaged_bytes_are_refused_before_the_layer_changes(change, message):
    model, state = network(0), network(1).state_dict()
    before = model[0](X)
    with pytest.raises(RuntimeError, match=f"0.packed: .*{message}"):
        model.load_state_dict(state | {"0.packed": change(state["0.packed"])})
    assert torch.equal(model[0](X), before)


@pytest.mark.filterwarnings("ignore:.*torch.jit.")
@pytest.mark.parametrize(
    "trace",
    [
        lambda model, x: make_fx(model)(x),
        lambda model, x: make_fx(model, pre_dispatch=True)(x),
        lambda model, x: torch.fx.symbolic_trace(model),
        *([torch.jit.trace] if hasattr(torch.jit, "trace") else []),
        lambda model, x: torch.export.export(model, (x,), strict=False).module(),
        lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    ],
)
def test_a_traced_model_computes_for_new_input(trace):
    model = network()
    assert torch.equal(trace(model, torch.zeros_like(X))(X), model(X))


def test_a_compiled_model_reads_its_dtype_and_sees_weights_loaded_later():
    model = network(0)
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x: model(x.to(model[0].weight.dtype)), fullgraph=True, backend="aot_eager"
    )
    for source in (network(0), network(1), network(2, bits=2)):
        model.load_state_dict(source.state_dict())
        assert torch.equal(compiled(X.double()), source(X))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_decides_the_results_dtype(dtype):
    layer = network()[0]
    with torch.autocast("cpu", dtype):
        found, expected = layer(X), Linear(40, 20)(X)
    assert found.dtype == expected.dtype == dtype
    assert torch.equal(found, layer(input=X.to(dtype)))


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight[0].zero_(),
        lambda weight: weight.data[:4].copy_(torch.zeros(4, 40)),
        lambda weight: weight.detach().mul_(2),
        lambda weight: weight.T.view(40, -1).__iadd__(1),
        lambda weight: weight.view(-1).__setitem__(0, 1),
        lambda weight: weight.__setitem__(0, 1),
        lambda weight: weight.chunk(2)[1].zero_(),
        lambda weight: torch.neg(X[0], out=weight[0]),
    ],
)
def test_a_write_through_a_view_of_the_weight_is_refused(write):
    weight = network()[0].weight
    with pytest.raises(tilery.Error, match="would write to a quantised weight"):
        write(weight)
    assert type(weight[0].clone().zero_()) is type(weight.T * 2) is torch.Tensor


def test_a_distributed_checkpoint_of_stored_arrays_loads_once_it_is_one_file(tmp_path):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    layer, other = network()[0], LutLinear.from_float(Linear(40, 20), bits=2)
    checkpoint.save(layer.weight.to_arrays() | {"bias": layer.bias}, checkpoint_id=tmp_path / "d")
    dcp_to_torch_save(tmp_path / "d", tmp_path / "one.pt")
    other.load_state_dict(torch.load(tmp_path / "one.pt"))
    assert torch.equal(other(X), layer(X))


def test_a_parent_may_multiply_by_the_weight_but_not_write_to_it():
    torch.manual_seed(0)
    model = torch.nn.TransformerEncoderLayer(40, 2, 64, batch_first=True).eval()
    with torch.no_grad():
        exact = model(X[None])
        assert quantize_linears(model, bits=4, group_size=32) == ["linear1", "linear2"]
        assert 0 < (model(X[None]) - exact).norm() < 0.05 * exact.norm()
    weight = model.linear1.weight
    floats = weight.dequantize()
    assert torch.equal(torch.nn.functional.linear(X, weight), X @ floats.T)
    assert torch.equal(weight[3:] @ X.T, floats[3:] @ X.T)
    assert torch.equal(X @ weight.t(), X @ floats.T)
    for write in (lambda: weight.data.zero_(), lambda: torch.nn.init.normal_(weight)):
        with pytest.raises(tilery.Error, match="would write to a quantised weight"):
            write()


class Doubled(Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def with_own_class(layer):
    layer.__class__ = Doubled


def with_hook(layer):
    layer.register_forward_hook(lambda layer, x, out: out + 1)


def with_pre_hook(layer):
    layer.register_forward_pre_hook(lambda layer, x: -x[0])


def with_own_forward(layer):
    layer.forward = lambda x: Linear.forward(layer, x).relu()


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "alter",
    [
        torch.nn.utils.weight_norm,
        torch.nn.utils.spectral_norm,
        parametrizations.weight_norm,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        lambda layer: prune.l1_unstructured(layer, "bias", 0.5),
        with_own_class,
        with_hook,
        with_pre_hook,
        with_own_forward,
    ],
)
def test_a_layer_that_does_more_than_multiply_is_left(alter):
    source, model = (Sequential(Linear(40, 20), Linear(20, 7)).eval() for _ in range(2))
    alter(source[0]), alter(model[0])
    model.load_state_dict(source.state_dict())
    assert quantize_linears(model, bits=4) == ["1"]
    assert torch.equal(model[0](X), source[0](X))


def test_from_float_refuses_a_weight_that_may_be_stale():
    with pytest.raises(tilery.Error, match="may be stale"):
        LutLinear.from_float(torch.nn.utils.spectral_norm(Linear(4, 4)), bits=4)


@pytest.mark.parametrize("alter", [with_hook, with_pre_hook, with_own_forward, with_own_class])
def test_from_float_refuses_to_drop_what_else_a_layer_does(alter):
    alter(layer := Linear(4, 4))
    with pytest.raises(tilery.Error, match="would be lost"):
        LutLinear.from_float(layer, bits=4)


def test_from_float_takes_a_parametrised_weights_present_value():
    layer = parametrizations.weight_norm(Linear(40, 20))
    layer.parametrizations.weight.original0.data *= 9
    assert (LutLinear.from_float(layer, bits=4)(X) - layer(X)).norm() < 0.1 * layer(X).norm()


def test_a_subclass_that_only_starts_differently_is_quantised_and_keeps_its_attributes():
    class Small(Linear):
        def reset_parameters(self):
            super().reset_parameters()
            self.gain = math.pi

    model = Sequential(Small(40, 20)).eval()
    assert quantize_linears(model, bits=4) == ["0"]
    assert (model[0].gain, model[0].training) == (math.pi, False)
