"""What a host with no GPU can show. tests/python/gpu needs a card."""

import json

import numpy as np
import pytest

import tilery
from tilery._tools.cli.main import main

CARDS = ["A100", "RTX4090", "H100"]
needs_no_gpu = pytest.mark.skipif(tilery.gpu_count() > 0, reason="there is a GPU")


def random_plans(rng, target):
    def size(most):
        return int(most ** rng.random())

    q_lens = [size(3000) for _ in range(size(40))]
    kv_heads = size(9)
    yield tilery.plan_attention(
        q_lens=q_lens,
        kv_lens=[queries + size(50_000) for queries in q_lens],
        q_heads=kv_heads * size(9),
        kv_heads=kv_heads,
        head_dim=int(rng.choice([40, 64, 128, 256, 576])),
        dtype="float16",
        causal=bool(rng.integers(2)),
        upper_bounds=bool(rng.integers(2)),
        target=target,
    )
    product = {"m": size(5000), "n": size(20_000), "k": size(9000), "bits": 2 ** size(3) // 2}
    for plan in (tilery.plan_lut_matmul, tilery.plan_lut_linear):
        yield plan(**product, group=(size(300), size(300)), target=target)
    ranks = size(64)
    yield tilery.plan_dispatch_layout(
        num_tokens=size(100_000),
        num_topk=size(9),
        num_experts=ranks * size(200),
        num_ranks=ranks,
        target=target,
    )
    yield tilery.plan_feeds_repeat(
        rows=size(9000), row_elements=size(90_000), output_size=size(900_000), target=target
    )
    indices = np.argwhere(rng.random((2, 9, 20, 20)) < 0.2).astype(np.int32)
    neighbours = tilery.sparse_map(indices, (9, 20, 20), 3, submanifold=True)
    yield tilery.plan_sparse_conv3d(
        neighbours, in_channels=size(300), out_channels=size(300), target=target
    )


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("seed", range(8))
def test_plans_for_a_gpu_pass_the_checker_also_from_a_file(card, seed):
    for plan in random_plans(np.random.default_rng(seed), card):
        assert tilery.check(plan) == []
        assert tilery.check(json.loads(json.dumps(plan.to_dict()))) == []


def test_a_block_too_large_for_shared_memory_is_found():
    plan = tilery.plan_lut_matmul(m=512, n=4096, k=4096, bits=4, group=(256, 128), target="H100")
    stored = plan.to_dict()
    stored["target"]["shared_bytes"] = 1024
    assert any("shared" in str(finding) for finding in tilery.check(stored))


def test_a_gpus_plan_does_not_run_on_host_arrays():
    plan = tilery.plan_feeds_repeat(rows=1, row_elements=2, output_size=3, target="H100")
    with pytest.raises(tilery.Error, match="H100"):
        tilery.feeds_repeat(np.ones((1, 2), np.float32), [3], 3, plan=plan)


@needs_no_gpu
@pytest.mark.parametrize("command", [["selftest"], ["bench", "--gpu"]])
def test_commands_that_need_a_gpu_say_so(command, capsys):
    assert main(command) == 2
    assert "CUDA" in capsys.readouterr().err


@needs_no_gpu
def test_weights_stay_whole_when_there_is_no_gpu_to_move_to():
    weights = tilery.lut_quantize(np.ones((16, 32), np.float32), bits=4, group_size=32)
    with pytest.raises(tilery.Error, match="CUDA"):
        weights.to("cuda")
    assert weights.device == "cpu"
    assert np.allclose(weights.dequantize(), 1, atol=0.01)
