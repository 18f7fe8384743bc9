"""The less usual parts of spconv, each beside the real one."""

import importlib
import inspect
import pickle
import subprocess
import sys
import textwrap

import pytest
import spconv.pytorch as real
import spconv.pytorch.utils
import torch
from cumm import tensorview
from torch import nn

import tilery
import tilery.compat.spconv as ours
from spconv_support import assert_close, random_input
from tilery._tools.bench.sparse_training import trainable_spconv

pytestmark = pytest.mark.usefixtures("one_thread_and_a_seed")

IN_PYTORCH = "conv core functional hash identity modules ops pool spatial tables utils"


@pytest.mark.parametrize(
    "name", ["pytorch", "core", "tools", "utils", *(f"pytorch.{x}" for x in IN_PYTORCH.split())]
)
def test_every_class_and_function_of_spconv_has_its_name_here(name):
    theirs, mine = (importlib.import_module(f"{root}.{name}") for root in ("spconv", ours.__name__))
    names = [
        key
        for key, value in vars(theirs).items()
        if (inspect.isclass(value) or inspect.isfunction(value))
        and not key.startswith("_")
        and value.__module__.startswith(theirs.__name__ if name != "pytorch" else "spconv")
    ]
    assert names
    assert [key for key in names if not hasattr(mine, key)] == []


@pytest.mark.parametrize("name", ["ops.implicit_gemm", "utils.rbbox_iou", "hash.HashTable"])
def test_an_absent_name_is_refused_when_it_is_used(name):
    module, attribute = name.split(".")
    with pytest.raises(tilery.Error, match=f"{name} is not supported"):
        getattr(getattr(ours, module), attribute)(1)


def test_duplicate_voxels_go_row_by_row_or_are_summed():
    indices = torch.tensor([[0, 0, 0, 0], [0, 0, 0, 0], [0, 6, 6, 6]]).int()
    x = ours.SparseConvTensor(torch.tensor([[1.0], [10], [100]]), indices, [8] * 3, 1)
    for layer, wanted in [
        (ours.SubMConv3d(1, 1, 1, bias=False), [1, 10, 100]),
        (ours.SubMConv3d(1, 1, 3, bias=False), [1, 10, 100]),
        (ours.SparseConv3d(1, 1, 2, 2, bias=False), [11, 100]),
    ]:
        nn.init.ones_(layer.weight)
        assert layer(x).features.flatten().tolist() == wanted
    assert ours.spatial.RemoveDuplicate()(x).features.flatten().tolist() == [1, 100]
    with pytest.raises(tilery.Error, match=r"indices\[0\] and indices\[1\] are both"):
        tilery.sparse_map(indices, 8, 3)


@pytest.mark.parametrize("shape", [(150,), (20, 23), (7, 8, 9), (5, 6, 5, 7)])
def test_layers_of_any_rank_train_on_duplicate_voxels_as_spconvs_do(shape):
    features, *others = random_input(shape, share=0.2, duplicates=True)

    def trained(sp):
        def layer(name, *arguments, **options):
            return getattr(sp, f"{name}{len(shape)}d")(*arguments, **options)

        torch.manual_seed(1)  # The first weights are spconv's too.
        model = sp.SparseSequential(
            layer("SubMConv", 4, 6, 3, indice_key="same"),
            layer("SparseConv", 6, 7, 3, 2, 1, indice_key="down"),
            layer("SparseInverseConv", 7, 5, 3, "down"),
            layer("SubMConv", 5, 3, 1),
            layer("SubMConv", 3, 3, 3, indice_key="same"),
            layer("SparseConvTranspose", 3, 2, 2, 2),
        )
        x = features.clone().requires_grad_()
        out = model(sp.SparseConvTensor(x, *others)).dense()
        return out, *torch.autograd.grad(out.square().sum(), [x, *model.parameters()])

    for found, wanted in zip(trained(ours), trained(trainable_spconv()), strict=True):
        assert_close(found, wanted)


def pairs_of(data):
    """For each tap, its input rows and their outputs' voxels."""
    return [
        sorted((i, data.out_indices[o].tolist()) for i, o in tap.T.tolist() if i >= 0)
        for tap in data.indice_pairs.unbind(1)
    ]


@pytest.mark.parametrize("shape", [(7, 8, 9), (4, 5, 4, 5)])
@pytest.mark.parametrize("kind", ["SubMConv", "SparseConv"])
def test_an_entry_of_indice_dict_has_spconvs_fields(kind, shape):
    inputs = random_input(shape, duplicates=True)
    found, wanted = (
        getattr(sp, f"{kind}{len(shape)}d")(4, 2, 3, 1 + (kind != "SubMConv"), 1, indice_key="a")(
            sp.SparseConvTensor(*inputs)
        ).indice_dict["a"]
        for sp in (ours, real)
    )
    assert (found.indice_pairs.shape, found.indice_pairs.dtype) == (
        wanted.indice_pairs.shape,
        torch.int32,
    )
    assert pairs_of(found) == pairs_of(wanted)
    assert torch.equal(found.indice_pair_num, wanted.indice_pair_num)
    for name, value in vars(wanted).items():
        assert torch.is_tensor(value) or str(getattr(found, name)) == str(value)


@pytest.mark.parametrize("subm", [True, False])
def test_the_calls_on_tables_take_spconvs_own_and_give_its_results(subm):
    sp = trainable_spconv()
    features, indices, shape, batch = random_input((7, 8, 9), share=0.2)
    sizes = ([3] * 3, [1 if subm else 2] * 3, [1] * 3, [1] * 3, [0] * 3)
    out_indices, *table = sp.ops.get_indice_pairs(
        indices, batch, shape, sp.ConvAlgo.Native, *sizes, subm
    )
    outputs, weight = len(out_indices), torch.randn(4, 3, 3, 3, 4)
    grad = torch.randn(outputs, 4)

    def results(library):
        ops, functional = library.ops, library.functional
        convolve = functional.indice_subm_conv if subm else functional.indice_conv
        yield convolve(features, weight, *table, outputs, library.ConvAlgo.Native)
        yield from ops.indice_conv_backward(features, weight, grad, *table, False, subm)
        if not subm:
            yield functional.indice_inverse_conv(
                grad, weight, *table, len(features), library.ConvAlgo.Native
            )
            yield (highest := ops.indice_maxpool(features.abs(), *table, outputs))
            yield ops.indice_maxpool_backward(features.abs(), highest, grad, *table)
        yield torch.tensor(ops.get_conv_output_size(shape, *sizes[:4]))
        yield torch.tensor(ops.get_deconv_output_size(shape, *sizes))

    for found, wanted in zip(results(ours), results(sp), strict=True):
        assert_close(found, wanted)
    table[0][0, 0, 0] = len(features)
    with pytest.raises(tilery.Error, match=r"indice_pairs\[:, 0, 0\] joins rows"):
        ours.ops.indice_conv(features, weight, *table, outputs)


def test_rows_are_listed_by_their_item_of_the_batch():
    rows, counts = ours.ops.global_pool_rearrange(torch.tensor([[2, 0], [0, 1], [2, 5]]).int(), 3)
    assert (rows.tolist(), counts.tolist()) == ([[1, -1, -1], [-1] * 3, [0, 2, -1]], [1, 0, 2])


@pytest.mark.parametrize("in_place", [False, True])
def test_a_layer_follows_pairs_that_the_caller_has_changed(in_place):
    x = ours.SparseConvTensor(*random_input((6, 6, 6), share=0.3))
    layer = ours.SubMConv3d(4, 4, 3, bias=False, indice_key="a")
    x = layer(x)
    if in_place:
        x.indice_dict["a"].indice_pair_num.zero_()
    else:
        x.indice_dict["a"].indice_pair_num = torch.zeros(27, dtype=torch.int32)
    for y in (x, pickle.loads(pickle.dumps(layer(x))).replace_feature(x.features)):
        assert_close(layer(y).features, x.features @ layer.weight[:, 1, 1, 1].T)


def test_a_kernel_of_1_does_not_look_at_the_voxels():
    x, layer = ours.SparseConvTensor(*random_input((6, 6, 6))), ours.SubMConv3d(4, 2, 1)
    assert torch.equal(layer(x.replace_feature(x.features[:3])).features, layer(x).features[:3])


def test_tables_and_sums_of_tensors():
    first, second = random_input((5, 6, 7), share=0.3), random_input((5, 6, 7), share=0.3)

    def results(sp):
        torch.manual_seed(1)
        x, y = sp.SparseConvTensor(*first), sp.SparseConvTensor(*second)
        branches = sp.ConcatTable().add(sp.Identity()).add(sp.SubMConv3d(4, 4, 3))
        yield sp.SparseSequential(branches, sp.AddTable())(x)
        yield sp.SparseSequential(branches, sp.JoinTable())(x)
        yield sp.SubMConv3d(4, 4, 3)(x, x.minus())
        yield sp.functional.sparse_add(x, y, x)
        # spconv's own table needs a GPU.
        yield (
            sp.tables.AddTableMisaligned()([x, y]) if sp is ours else sp.functional.sparse_add(x, y)
        )

    for found, wanted in zip([*results(ours)], [*results(real)], strict=True):
        assert_close(found.dense(), wanted.dense())
    with pytest.raises(tilery.Error, match="only the same voxels in one order can be joined"):
        ours.JoinTable()([ours.SparseConvTensor(*parts) for parts in (first, second)])


def test_an_activation_follows_the_added_input():
    x = ours.SparseConvTensor(*random_input((5, 5, 5), share=0.3))
    layer = ours.SubMConv3d(4, 4, 3)
    plain = layer(x).features
    layer.act_type, layer.act_alpha = tensorview.gemm.Activation.LeakyReLU, 0.5
    assert torch.equal(layer(x, x).features, nn.functional.leaky_relu(plain + x.features, 0.5))
    assert torch.equal(ours.SparseSequential(layer)(x).features, layer(x).features)


def test_subclasses_of_layers_do_what_they_do_in_spconv():
    inputs = random_input((6, 7, 8), share=0.3)

    def result(sp):
        class Doubled(sp.SubMConv3d):
            def __init__(self):
                super().__init__(4, 4, 3, 1, 0, 1, 1, False, "key", None, None, False, "a name")
                self.gain = nn.Parameter(torch.full((), 2.0))
                self.reset_parameters()

            def forward(self, x):
                return self._conv_forward(self.training, x, self.weight * self.gain, self.bias)

        class Halving(sp.pool.SparseMaxPool):
            def __init__(self):
                super().__init__(3, 2, 2)

        torch.manual_seed(1)
        model = sp.SparseSequential(Doubled(), nn.ReLU(), Halving())
        assert model[0].name == "a name"
        assert isinstance(sp.SparseMaxPool3d(2), sp.pool.SparseMaxPool)
        return model(sp.SparseConvTensor(*inputs)).dense()

    assert_close(result(ours), result(real))


def test_a_tensor_has_spconvs_attributes_and_takes_features_of_any_rank():
    inputs = random_input((5, 5, 5))
    x = ours.SparseConvTensor(*inputs)
    assert {n for n in dir(real.SparseConvTensor(*inputs)) if not n.startswith("__")} <= {*dir(x)}
    x._features = inputs[0].view(-1, 2, 2)
    assert x.select_by_index(torch.tensor([1])).features.shape == (1, 2, 2)


def test_a_tensor_pickled_by_release_0_1_0_opens():
    features, indices, shape, batch = inputs = random_input((5, 5, 5))
    x = ours.SparseConvTensor.__new__(ours.SparseConvTensor)
    stored = {"features": features, "indices": indices, "spatial_shape": shape, "batch_size": batch}
    x.__setstate__(
        stored | {"indice_dict": {}, "grid": None, "voxel_num": None, "benchmark": False}
    )
    layer = ours.SubMConv3d(4, 2, 3)
    assert torch.equal(layer(x).dense(), layer(ours.SparseConvTensor(*inputs)).dense())


def test_a_checkpoint_loads_with_or_without_its_count_of_voxels():
    counting, plain = (ours.SparseConv3d(4, 2, 2, 2, record_voxel_count=x) for x in (True, False))
    out = counting(ours.SparseConvTensor(*random_input((6, 6, 6))))
    plain.load_state_dict(counting.state_dict())
    counting.load_state_dict(plain.state_dict())
    assert counting.get_max_num_voxels().tolist() == [len(out.indices)]
    assert torch.equal(plain.weight, counting.weight)


def test_a_whole_model_pickled_with_spconv_opens_where_spconv_and_cumm_are_absent(tmp_path):
    model = real.SparseSequential(
        real.SparseConv3d(4, 3, 3, 2, bias=False, record_voxel_count=True),
        nn.ReLU(),
        real.SparseMaxPool3d(2),
        real.Identity(),
        real.ToDense(),
    )
    inputs = random_input((9, 10, 11))
    torch.save((model, inputs, model(real.SparseConvTensor(*inputs))), tmp_path / "model.pt")
    code = """
        import importlib.util, sys, torch, tilery.compat
        importlib.util.find_spec, find_spec = lambda name: None, importlib.util.find_spec
        tilery.compat.install("spconv")
        importlib.util.find_spec = find_spec
        import spconv.pytorch as spconv
        model, inputs, wanted = torch.load(sys.argv[1], weights_only=False)
        model.load_state_dict(model.state_dict())
        torch.testing.assert_close(model(spconv.SparseConvTensor(*inputs)), wanted)
        print(type(model[0]).__module__, type(model[0].act_type).__module__)
    """
    command = [sys.executable, "-c", textwrap.dedent(code), tmp_path / "model.pt"]
    modules = subprocess.check_output(command, text=True).split()
    assert modules == ["tilery.compat.spconv.conv", "tilery.compat.spconv._tensorview"]


@pytest.mark.parametrize("axes", [1, 2, 4])
def test_points_go_into_voxels_on_any_number_of_axes(axes):
    points = torch.rand(300, 4) * 9 - 1
    options = ([1.0, 2.0, 0.5, 4.0][:axes], [0] * axes + [7, 6, 5, 8][:axes], 4, 40, 3)
    found, wanted = ours.utils.PointToVoxel(*options), spconv.pytorch.utils.PointToVoxel(*options)
    assert all(map(torch.equal, *(x.generate_voxel_with_id(points) for x in (found, wanted))))
    for name in ("ndim", "grid_size", "grid_stride", "vsize", "coors_range"):
        assert getattr(found, name) == getattr(wanted, name)
