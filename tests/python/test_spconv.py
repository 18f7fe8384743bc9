"""The spconv front, against the real one."""

import copy
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import spconv.pytorch as real
import spconv.pytorch.utils
import torch
from torch import nn

import tilery
import tilery.compat
import tilery.compat.spconv as ours
from spconv_support import assert_close, random_input
from tilery._tools.bench.backbone import second_backbone

pytestmark = pytest.mark.usefixtures("one_thread_and_a_seed")


def assert_same_as_spconv(build, inputs):
    theirs, model = build(real).eval(), build(ours).eval()
    for layer in theirs.modules():
        if isinstance(layer, nn.BatchNorm1d):
            nn.init.uniform_(layer.running_var, 0.05, 0.2)
            nn.init.normal_(layer.running_mean, std=0.1)
            nn.init.normal_(layer.bias, std=0.1)
    model.load_state_dict(theirs.state_dict())
    wanted, found = theirs(real.SparseConvTensor(*inputs)), model(ours.SparseConvTensor(*inputs))
    assert found.spatial_shape == wanted.spatial_shape
    assert sorted(found.indices.tolist()) == sorted(wanted.indices.tolist())
    assert_close(found.dense(), wanted.dense())
    return found


def test_a_second_style_encoder():
    assert_same_as_spconv(lambda sp: second_backbone(torch, sp), random_input((41, 24, 30)))


def test_a_real_scan_through_the_voxeliser_and_the_encoder(shared):
    points = torch.tensor(
        np.fromfile(shared / "data/lidar/small_gicp_source.xyzi.bin", "<f4")
    ).view(-1, 4)
    options = ([0.1, 0.1, 0.1], [-20, -20, -2, 20, 20, 2.1], 4, 9000, 5)
    found = ours.utils.PointToVoxel(*options).generate_voxel_with_id(points)
    wanted = spconv.pytorch.utils.PointToVoxel(*options).generate_voxel_with_id(points)
    assert all(map(torch.equal, found, wanted))
    inputs = (found[0].sum(1), nn.functional.pad(found[1], (1, 0)), [41, 400, 400], 1)
    assert_same_as_spconv(lambda sp: second_backbone(torch, sp), inputs)


def u_net(sp, dims):
    sub, down, up, pool = (
        getattr(sp, f"{name}{dims}d")
        for name in ("SubMConv", "SparseConv", "SparseInverseConv", "SparseMaxPool")
    )

    class Level(sp.SparseModule):
        def __init__(self, channels, depth):
            super().__init__()
            self.before = sub(channels, channels, 3, bias=False, indice_key=f"same {depth}")
            self.inner = depth and sp.SparseSequential(
                down(channels, 2 * channels, 1 + depth, 2, bias=False, indice_key=f"down {depth}"),
                nn.BatchNorm1d(2 * channels),
                nn.ReLU(),
                Level(2 * channels, depth - 1),
                up(2 * channels, channels, 1 + depth, f"down {depth}", bias=False),
            )
            self.join = sub(2 * channels, channels, 1, bias=False)
            self.after = sub(channels, channels, 3, bias=False, indice_key=f"same {depth}")

        def forward(self, x):
            x = self.before(x) + x
            inner = self.inner(x) if self.inner else x
            return self.after(
                self.join(x.replace_feature(torch.cat([x.features, inner.features], 1)))
            )

    return sp.SparseSequential(
        down(4, 6, 1, bias=False),
        nn.ReLU(),
        pool(2, indice_key="pool"),
        Level(6, 2),
        head=up(6, 5, 2, "pool", bias=False),
    )


@pytest.mark.parametrize("shape", [(20, 21, 26), (70, 61)])
def test_a_u_net_with_inverse_and_pointwise_layers_ends_on_its_input_voxels(shape):
    inputs = random_input(shape)
    assert torch.equal(
        assert_same_as_spconv(lambda sp: u_net(sp, len(shape)), inputs).indices, inputs[1]
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SparseConvTranspose3d", (2, 2)),
        ("SparseConvTranspose3d", ((3, 1, 4), (2, 1, 3), (1, 0, 1), 2)),
        ("SparseConv3d", ((3, 2, 5), (1, 3, 2), (0, 1, 2), (2, 1, 1))),
        ("SparseConv3d", (1, 2)),
        ("SubMConv3d", ((5, 1, 3), 1, 0, (1, 1, 2))),
        ("SparseConvTranspose2d", (3, 2, 1)),
    ],
)
def test_odd_geometry(name, arguments):
    inputs = random_input((9, 10, 11)[: int(name[-2])], share=0.2)
    assert_same_as_spconv(lambda sp: getattr(sp, name)(4, 3, *arguments, bias=False), inputs)


def test_a_bias_in_eval_mode_and_hooks_that_still_fire():
    layer, seen = ours.SubMConv3d(4, 2, 3), []
    layer.load_state_dict({"weight": layer.weight * 0, "bias": torch.tensor([-1.0, 2])})
    model = ours.SparseSequential(layer, nn.ReLU()).eval()
    layer.register_forward_hook(lambda module, given, out: seen.append(out.features))
    assert model(ours.SparseConvTensor(*random_input((5, 5, 5)))).features.unique(
        dim=0
    ).tolist() == [[0, 2]]
    assert seen[0].unique(dim=0).tolist() == [[-1, 2]]


def test_when_every_voxel_vanishes_later_layers_go_on():
    model = ours.SparseSequential(
        ours.SparseConv3d(4, 8, 1, 2, indice_key="down"),
        nn.BatchNorm1d(8),
        nn.Linear(8, 6),
        ours.SubMConv3d(6, 6, 3),
        ours.SparseMaxPool3d(2),
    ).eval()
    x = ours.SparseConvTensor(torch.ones(1, 4), torch.tensor([[0, 1, 1, 1]]).int(), [8, 8, 8], 1)
    assert model(x).features.shape == (0, 6)
    assert not model(x).dense().any()


def test_dense_and_back():
    x = ours.SparseConvTensor(*random_input((4, 5, 6), share=0.3))
    assert torch.equal(ours.SparseConvTensor.from_dense(x.dense(False)).dense(), x.dense())


def run(indices, *layers):
    x = ours.SparseConvTensor(
        torch.ones(len(indices), 1), torch.tensor(indices).int(), [4, 4, 4], 1
    )
    return ours.SparseSequential(*layers)(x).dense()


ONE = [[0, 1, 1, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run([*ONE, [1, 0, 0, 0]]), r"indices\[1\] .* batch must be 0 to 0"),
        (lambda: run([*ONE, [0, 1, -1, 1]]), r"indices\[1\] is \[0, 1, -1, 1\], but h must be"),
        (
            lambda: run([*ONE, [1, 0, 0, 0]], ours.SparseMaxPool3d(2)),
            r"indices\[1\] .* batch must be",
        ),
        (
            lambda: run(ONE, *(ours.SubMConv3d(1, 1, k, indice_key="a") for k in [(1, 3, 3), 3])),
            r"'a' was made for kernel_size \[1, 3, 3\], but this layer has \[3, 3, 3\]",
        ),
        (
            lambda: run(ONE, ours.SparseInverseConv3d(1, 1, 3, "b")),
            "earlier strided layer, but has 'b'",
        ),
        (lambda: run(ONE, ours.SubMConv3d(2, 1, 3)), r"\[1, 1\], but the layer takes \[N, 2\]"),
        (lambda: run(ONE, ours.SubMConv2d(1, 1, 3)), "the layer is 2-D"),
        (lambda: ours.SubMConv3d(4, 4, 3, groups=2), "groups=2 is not supported"),
        (lambda: ours.conv.SparseConvolution(5, 4, 4), "ndim=5 is not supported"),
        (lambda: tilery.compat.install("spconv"), "the real spconv is imported already"),
        (lambda: tilery.compat.install("os"), "the library is 'os'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(tilery.Error, match=message):
        call()


def test_after_install_the_imports_of_detection_frameworks_work():
    code = """
        import numpy, tilery.compat
        tilery.compat.install("spconv")
        tilery.compat.install("flash_attn")
        tilery.compat.install("deep_ep")
        import spconv
        assert float(spconv.__version__[2:]) >= 2.2
        spconv.constants.SPCONV_USE_DIRECT_TABLE = False
        import spconv.pytorch as spconv
        import cumm.tensorview as tv
        from flash_attn import flash_attn_func
        from flash_attn.flash_attn_interface import flash_attn_varlen_qkvpacked_func
        from deep_ep.utils import EventOverlap
        from spconv.pytorch.modules import is_spconv_module
        from spconv.core import ConvAlgo
        from spconv.pytorch.conv import SparseConvolution
        from spconv.pytorch.utils import PointToVoxel
        from spconv.utils import Point2VoxelCPU3d
        assert issubclass(spconv.SubMConv3d, SparseConvolution)
        generator = Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 2)
        parts = generator.point_to_voxel(tv.from_numpy(numpy.float32([[1.5, 2.5, 3.5]])))
        print(SparseConvolution.__module__, parts[1].numpy().tolist())
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True)
    assert output == "tilery.compat.spconv.conv [[3, 2, 1]]\n"


def test_modules_on_features_and_copies_of_an_output():
    indices = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2]], dtype=torch.int32)
    x = ours.SparseConvTensor(torch.tensor([[-1.0], [3.0]]), indices, [4, 4, 4], 1)
    for name, arguments in [("SparseReLU", ()), ("SparseBatchNorm", (1,)), ("SparseIdentity", ())]:
        module, theirs = (getattr(library, name)(*arguments) for library in (ours, real))
        assert torch.equal(module(x).features, theirs(x.features))
        assert ours.modules.is_spconv_module(module)

    out = ours.SubMConv3d(1, 2, 3, indice_key="kept").requires_grad_(False)(x)
    assert "kept" in out.replace_feature(out.features).indice_dict
    for other in (copy.deepcopy(out), pickle.loads(pickle.dumps(out))):
        assert torch.equal(other.dense(), out.dense())
        assert torch.equal(*(y.indice_dict["kept"].indice_pairs for y in (other, out)))


def test_the_example_draws_four_stages(tmp_path, rng):
    rng.normal(0, 1.5, (3000, 4)).astype("<f4").tofile(tmp_path / "scan.bin")
    example = Path(__file__).resolve().parents[2] / "examples/lidar_backbone.py"
    command = [sys.executable, example, tmp_path / "scan.bin", tmp_path / "stages.png"]
    assert subprocess.check_output(command, text=True).count(" voxels, ") == 4
    assert (tmp_path / "stages.png").read_bytes().startswith(b"\x89PNG")


def test_points_whose_features_are_not_finite_are_kept():
    points = torch.rand(102, 4) * 4
    points[:50, 3], points[50, 3] = torch.nan, torch.inf
    points[100, 0], points[101, 2] = torch.nan, -torch.inf
    options = ([1.0, 1.0, 1.0], [0, 0, 0, 4, 4, 4], 4, 64, 20)
    found = ours.utils.PointToVoxel(*options).generate_voxel_with_id(points)
    wanted = spconv.pytorch.utils.PointToVoxel(*options).generate_voxel_with_id(points)
    assert found[2].sum() == 100
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("method", ["__call__", "_call_impl", "forward"])
@pytest.mark.parametrize(
    ("base", "arguments"), [(ours.SubMConv3d, (4, 4, 3)), (ours.SparseReLU, ())]
)
def test_a_sequence_calls_what_a_subclass_overrides(base, arguments, method):
    def shifted(self, x):
        out = getattr(base, method)(self, x)
        return out.replace_feature(out.features + 100)

    layer = type("Shifted", (base,), {method: shifted})(*arguments)
    x = ours.SparseConvTensor(*random_input((5, 5, 5)))
    found = ours.SparseSequential(layer, nn.ReLU())(x).features
    assert found.min() > 90
    assert torch.equal(found, layer(x).features)


def test_a_norm_that_learns_after_a_frozen_convolution_gets_its_gradient():
    convolution, norm = ours.SubMConv3d(4, 3, 3).requires_grad_(False), nn.BatchNorm1d(3)
    model = ours.SparseSequential(convolution, norm, nn.ReLU()).eval()
    x = ours.SparseConvTensor(*random_input((5, 5, 5)))
    found, wanted = (
        torch.autograd.grad(features.square().sum(), [norm.weight, norm.bias])
        for features in (model(x).features, norm(convolution(x).features).relu())
    )
    assert all(map(torch.equal, found, wanted))


def test_a_convolution_gets_its_gradient_through_a_folded_norm():
    convolution = ours.SubMConv3d(4, 3, 3)
    norm = nn.BatchNorm1d(3).requires_grad_(False)
    nn.init.uniform_(norm.running_var, 0.05, 0.2)
    model = ours.SparseSequential(convolution, norm, nn.ReLU()).eval()
    x = ours.SparseConvTensor(*random_input((5, 5, 5)))
    found, wanted = (
        torch.autograd.grad(features.square().sum(), [convolution.weight, convolution.bias])
        for features in (model(x).features, norm(convolution(x).features).relu())
    )
    for grad, expected in zip(found, wanted, strict=True):
        assert_close(grad, expected)
