import json
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import tilery

FEEDS = {"feeds": np.array([[1], [2]], np.float32), "repeats": np.array([2, 1])}


def test_version_and_help_come_from_a_real_process():
    def output(flag):
        return subprocess.check_output([sys.executable, "-m", "tilery", flag], text=True)

    assert output("--version") == f"tilery {tilery.__version__}\n"
    assert all(command in output("--help") for command in ("bench", "run", "plan", "targets"))


def test_targets_lists_chips_and_kernels(cli):
    listed = cli("targets", "--json").json()
    assert listed == cli("--json", "targets").json()
    assert listed["targets"][0]["name"] == "host"
    assert listed["active_kernel"] in listed["kernels"]
    assert "Ascend950PR_9589" in cli("targets").out


@pytest.mark.parametrize(
    "arguments",
    [
        "attention --q-lens 64,3x1 --kv-lens 4x900 --q-heads 8 --kv-heads 2 --head-dim 64 --causal",
        "attention --q-lens 9 --kv-lens 9 --q-heads 1 --kv-heads 1 --head-dim 8 --window -1,2",
        "lut_matmul --m 8 --n 512 --k 256 --bits 2 --group 256,128",
        "sparse_conv3d --in-channels 16 --out-channels 32 --stride 2",
        "sparse_conv3d_pairs --num-voxels 1000 --kernel-size 3",
        "dispatch_layout --num-tokens 99 --num-topk 8 --num-experts 64 --num-ranks 8",
        "feeds_repeat --rows 4 --row-elements 64 --output-size 9 --dtype float16",
    ],
)
@pytest.mark.parametrize("target", ["host", "Ascend910B1"])
def test_plan_prints_a_sound_plan(cli, arguments, target):
    command = ["plan", *arguments.split(), "--target", target]
    plan = cli(*command, "--json").json()
    assert (plan["op"], plan["target"]["name"]) == (command[1], target)
    assert plan["tiles"]
    assert tilery.check(plan) == []
    assert "the plan is sound" in cli(*command).out


def run_op(cli, tmp_path, op, tensors, flags=""):
    np.savez(tmp_path / "in.npz", **tensors)
    result = cli("run", op, tmp_path / "in.npz", "-o", tmp_path / "out.npz", *flags.split())
    assert (result.code, result.err) == (0, "")
    return {name: array.tolist() for name, array in np.load(tmp_path / "out.npz").items()}


def test_run_does_each_operator(cli, tmp_path):
    def run(*arguments):
        return run_op(cli, tmp_path, *arguments)

    assert run("feeds_repeat", FEEDS, "--output-size 4") == {"out": [[1], [1], [2], [0]]}
    assert run("feeds_repeat", FEEDS | {"output_size": 3}) == {"out": [[1], [1], [2]]}
    assert run("dispatch_layout", {"topk_idx": [[1, -1]]}, "--num-experts 2 --num-ranks 2") == {
        "per_rank": [0, 1],
        "per_expert": [0, 1],
        "is_token_in_rank": [[False, True]],
    }
    zeros, v = np.zeros((2, 1, 1), ">f4"), np.array([[[1]], [[3]]], np.float32)
    assert run("attention", {"q": zeros, "k": zeros, "v": v}, "--causal")["out"] == [[[1]], [[2]]]
    matmul = {"x": np.int8([[2, 3]]), "codes": np.uint8([[0, 1]]), "tables": np.int8([[[5, -1]]])}
    assert run("lut_matmul", matmul, "--group 1,2 --scale 0.5 --out-dtype float32") == {
        "out": [[3.5]]
    }
    voxels = {"indices": np.int32([[0, 0, 0, 0], [0, 0, 0, 1]])}
    conv = voxels | {"features": np.float32([[1], [2]]), "weight": np.ones((1, 1, 1, 2, 1), "f4")}
    assert run("sparse_conv3d", conv, "--spatial-shape 1,1,2") == {
        "out": [[3]],
        "out_indices": [[0, 0, 0, 0]],
        "out_shape": [1, 1, 1],
    }
    pairs = run("sparse_conv3d_pairs", voxels, "--kernel-size 1 --out-spatial-shape 1,1,1,2")
    assert pairs["indices_out"] == [0, 1]


def test_run_takes_stored_weights_and_flat_grids(cli, refused, tmp_path, rng):
    weights = tilery.lut_quantize(rng.standard_normal((3, 64), np.float32), bits=2, group_size=32)
    x = rng.standard_normal((2, 64), np.float32)
    stored = weights.to_arrays()
    stored |= {"x": x, "scales": stored["scales"].astype(np.float32)}
    assert run_op(cli, tmp_path, "lut_linear", stored) == {
        "out": tilery.lut_linear(x, weights).tolist()
    }
    command = ("run", "lut_linear", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert "their own layout" in refused(*command, "--group", "3,32")
    plan = "plan lut_linear --m 2 --n 3 --k 64 --bits 2 --group 3,32"
    assert "the plan is sound" in cli(*plan.split()).out

    conv = {
        "indices": np.int32([[0, 0, 0], [0, 0, 1]]),
        "features": np.float32([[1], [2]]),
        "weight": np.ones((1, 1, 2, 1), np.float32),
    }
    assert run_op(cli, tmp_path, "sparse_conv3d", conv, "--spatial-shape 1,2")["out"] == [[3]]


def test_run_keeps_bfloat16_through_safetensors(cli, refused, tmp_path):
    source, result = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    safetensors.numpy.save_file(
        FEEDS | {"feeds": FEEDS["feeds"].astype(ml_dtypes.bfloat16)}, source
    )
    command = [sys.executable, "-m", "tilery", "run", "feeds_repeat", source, "--output-size", "3"]
    written = json.loads(subprocess.check_output([*command, "-o", result, "--json"]))
    assert written["tensors"] == {"out": {"dtype": "bfloat16", "shape": [3, 1]}}
    assert_array_equal(safetensors.numpy.load_file(result)["out"].astype(int), [[1], [1], [2]])
    assert "cannot hold bfloat16" in refused(*command[3:], "-o", tmp_path / "out.npz")


def test_a_failed_run_leaves_the_output_as_it_was(refused, tmp_path, monkeypatch):
    source, output = tmp_path / "in.npz", tmp_path / "out.npz"
    np.savez(source, **FEEDS)
    output.write_text("precious")
    command = ("run", "feeds_repeat", source, "-o", output)
    assert "add up to 3, but output_size is 2" in refused(*command, "--output-size", 2)
    assert "give --output-size" in refused(*command)
    assert "would replace the input" in refused(*command[:-1], source, "--output-size", 3)

    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    assert "No space left" in refused(*command, "--output-size", 3)
    assert output.read_text() == "precious"
    assert sorted(tmp_path.iterdir()) == [source, output]


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_damaged_files_are_refused_by_name(refused, tmp_path, suffix):
    path = tmp_path / f"in{suffix}"
    command = ("run", "feeds_repeat", path, "-o", tmp_path / "out.npz", "--output-size", 3)
    assert path.name in refused(*command)
    if suffix == ".npz":
        np.savez(path, **FEEDS)
    else:
        safetensors.numpy.save_file(FEEDS, path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        assert path.name in refused(*command)


@pytest.mark.parametrize(
    ("op", "needed", "unused"),
    [
        ("attention", "q k v", "attn_mask"),
        ("lut_matmul", "x codes tables layout", "scales"),
        ("lut_linear", "x codes tables layout", "offset"),
        ("sparse_conv3d", "features weight indices spatial_shape", "groups"),
        ("sparse_conv3d_pairs", "indices kernel_size out_spatial_shape", "dilation"),
        ("dispatch_layout", "topk_idx num_experts num_ranks", "topk_weights"),
        ("feeds_repeat", "feeds repeats output_size", "repeat"),
    ],
)
def test_a_tensor_that_would_not_be_used_is_refused(refused, tmp_path, op, needed, unused):
    np.savez(tmp_path / "in.npz", **dict.fromkeys([*needed.split(), unused], 1))
    error = refused("run", op, tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert f"holds {unused!r}, which would not be used" in error
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_run_keeps_8_bit_floats_through_safetensors(cli, refused, tmp_path, dtype):
    import safetensors.torch
    import torch

    source, result = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    feeds = torch.tensor([[1.5], [-2]]).to(getattr(torch, dtype))
    safetensors.torch.save_file({"feeds": feeds, "repeats": torch.tensor([2, 1])}, source)
    command = ("run", "feeds_repeat", source, "--output-size", 3, "-o")
    assert cli(*command, result).code == 0
    out = safetensors.torch.load_file(result)["out"]
    assert (out.dtype, out.float().tolist()) == (feeds.dtype, [[1.5], [1.5], [-2]])
    assert f"cannot hold {dtype}" in refused(*command, tmp_path / "out.npz")


@pytest.mark.parametrize("dtype", ["complex128", "longdouble", "datetime64[s]", "U3"])
def test_what_safetensors_cannot_hold_is_refused(refused, tmp_path, dtype):
    np.savez(tmp_path / "in.npz", **FEEDS | {"feeds": np.zeros((2, 1), dtype)}, output_size=3)
    output = tmp_path / "out.safetensors"
    assert "cannot hold" in refused("run", "feeds_repeat", tmp_path / "in.npz", "-o", output)


def test_writing_safetensors_makes_no_copy_of_the_result(cli, tmp_path):
    np.savez(tmp_path / "in.npz", feeds=np.ones((1, 1024), np.float32), repeats=[8192])
    command = ("run", "feeds_repeat", tmp_path / "in.npz", "--output-size", 8192)
    tracemalloc.start()
    result = cli(*command, "-o", tmp_path / "out.safetensors")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.code == 0
    assert peak < 1.5 * (tmp_path / "out.safetensors").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "COMMAND"),
        ("plan softmax", "invalid choice"),
        ("plan lut_matmul --m 1", "give --n, --k, --bits, --group"),
        ("plan lut_matmul --m one --n 1 --k 1 --bits 4 --group 1,1", "m is 'one'"),
        ("plan sparse_conv3d_pairs --num-voxels 1 --kernel-size 1 --target x", "catalogue"),
        ("plan sparse_conv3d --in-channels 1 --out-channels 1 --voxel-size x", "--voxel-size"),
        ("plan attention --q-lens 99999999999x1", "at most 1,048,576"),
        ("bench --threads 0", "at least 1"),
        ("bench --trace missing.csv", "missing.csv: No such file"),
        ("bench lut_matmul --trace t.csv", "--trace is for attention"),
        ("bench --plot chart.doc", "must end in"),
    ],
)
def test_bad_command_lines_get_one_line(refused, arguments, message):
    assert message in refused(*arguments.split())
