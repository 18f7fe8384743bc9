"""That the benchmark runs and judges rightly. How fast anything is, is not tested."""

import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

import tilery
from tilery._tools.bench import attention_batch, ggml, lut_linear, measure
from tilery._tools.cli import bench


@pytest.fixture(autouse=True)
def _one_short_turn(monkeypatch):
    monkeypatch.setattr(measure, "ROUNDS", 1)
    monkeypatch.setattr(measure, "_TURN_SECONDS", 0)


@pytest.fixture
def routing(tmp_path):
    path = tmp_path / "[bold]$x^.csv"
    path.write_text("e0,e1\n0,9\n-1,3\n")
    return path


def test_the_tour_agrees_with_its_references(cli):
    result = cli("bench", "--json", "--threads", 2)
    rows = result.json()["results"]
    assert result.code == 0
    assert len({row["op"] for row in rows}) == 7
    assert all(row["ok"] and row["rate"] > 0 for row in rows)


def chosen_workloads():
    """With FULL=1, every workload. Otherwise one of each kind that no other test here runs."""
    workloads = [workload for generate in bench._GENERATED.values() for workload in generate()]
    if os.environ.get("FULL"):
        return workloads

    def way(workload):
        return getattr(workload.set_up, "func", workload.set_up)

    tested = {way(w) for w in workloads if w.in_tour or w.op in ("deep_ep", "permute", "combine")}
    return list({way(w): w for w in workloads if way(w) not in tested}.values())


@pytest.mark.parametrize("workload", chosen_workloads(), ids=lambda w: f"{w.op} {w.name}")
def test_a_workload_agrees_with_its_reference(workload):
    setup = workload.set_up()
    assert setup.error_of(setup.call()) <= setup.tolerance
    assert setup.plan is None or tilery.check(setup.plan) == []


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize("kind", ["Q4_0", "IQ4_NL", "Q4_K", "Q6_K"])
def test_ggml_computes_the_same_product(kind, rows):
    if not (ggml.find_libraries() or os.environ.get("TILERY_NEEDS_GGML")):
        pytest.skip("llama.cpp is not on the PATH")
    setup = lut_linear._set_up(rows, lambda: lut_linear._imported(64, 256, kind))
    theirs = [peer for peer in setup.peers if peer.name.startswith("ggml")]
    calls = measure.Bench(with_peers=True)._peer_calls(replace(setup, peers=theirs))
    assert theirs[0].name in calls  # Repacking needs a build for this processor.
    assert all(setup.error_of(call()) <= setup.tolerance for call in calls.values())


@pytest.mark.parametrize(
    ("op", "only", "peers"),
    [
        ("attention", "tiny call", 2),
        ("lut_matmul", "8 x 4096 x 4096, Q4_0", 2),
        ("dispatch_layout", "deep_ep", 1),
        ("dispatch_layout", "permute", 1),
        ("dispatch_layout", "combine 4096", 1),
        ("feeds_repeat", "KB in all", 1),
    ],
)
def test_peers_outside_the_tour_do_the_same_job(cli, op, only, peers):
    result = cli("bench", op, "--only", only, "--peers", "--json")
    row = result.json()["results"][0]
    assert (result.code, len(row["peers"]) >= peers) == (0, True)
    assert all(peer["error"] <= row["tolerance"] for peer in row["peers"])


def test_peers_gather_no_more_copies_of_common_keys_than_rotation_needs():
    shape = attention_batch.Shape([1] * 32, [528] * 32, "bfloat16", common_keys=512)
    batch = attention_batch.make_batch(shape)
    assert len(batch.page_tables) == 64
    assert len(batch.tables_to_gather()) == 4  # Of 66 MiB each.


def test_the_users_files_run_and_peers_do_the_same_job(cli, tmp_path, routing, rng):
    (tmp_path / "trace.csv").write_text("input_tokens\n40\n0\n90\n")
    np.save(tmp_path / "cloud.npy", rng.random((500, 3)) / 2)
    weights = {"w": rng.standard_normal((64, 96), np.float32), "bias": np.ones(9, np.float32)}
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    files = {"trace": "trace.csv", "cloud": "cloud.npy", "weights": "model.safetensors"}
    flags = [f"--{flag}={tmp_path / name}" for flag, name in files.items()]
    result = cli("bench", *flags, "--routing", routing, "--peers", "--json")
    rows = result.json()["results"]
    assert result.code == 0
    assert len({row["op"] for row in rows if row["peers"]}) == 4
    for row in rows:
        # PyTorch rounds its bfloat16 sums after each tap.
        slack = 4 if row["op"] == "sparse_conv3d" else 1
        assert all(peer["error"] <= slack * row["tolerance"] for peer in row["peers"]), row


def test_names_from_files_stay_text_in_the_table_and_the_plot(cli, tmp_path, routing):
    result = cli("bench", "--routing", routing, "--plot", tmp_path / "chart.png")
    assert "[bold]$x^: 2 x 2 of 16, 8 ranks" in result.out
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_answer_fails_the_benchmark(cli, routing, monkeypatch):
    right = tilery.dispatch_layout
    monkeypatch.setattr(tilery, "dispatch_layout", lambda ids, *sizes: right(ids * 0, *sizes))
    result = cli("bench", "--routing", routing)
    assert (result.code, "FAILED" in result.out) == (1, True)


def test_real_inputs_agree_with_the_reference(cli, shared):
    flags = [f"--routing={path}" for path in (shared / "data/moe").glob("*.csv")]
    flags += [f"--cloud={shared}/data/lidar/pcl_room_scan1.xyz.bin"]
    flags += [f"--trace={shared}/data/traces/azure2023_conv.csv"]
    result = cli("bench", *flags, "--json")
    assert (result.code, len(result.json()["results"])) == (0, 33)
