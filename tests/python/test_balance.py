"""How evenly the benchmark's workloads spread over large CPUs, from plans alone.

Run as a script, it prints every figure.
"""

from functools import partial

import numpy as np
import pytest

import tilery
from tilery._tools.bench.sparse_conv3d import geometry_of, simulated_scan

CORES = (8, 64, 192)
# Work that takes as long as waking a thread, in the unit of each planner's costs.
MULTIPLY_ADDS, IDS, BYTES, SLOTS = 500_000, 16_000, 128 << 10, 10_000


def attention_workloads():
    prefill = {"q_lens": [2048], "kv_lens": [2048]}
    decode = {"q_lens": [1] * 16, "kv_lens": [2048] * 16}
    shapes = {
        "prefill 512": {"q_lens": [512], "kv_lens": [512]},
        "prefill 2048": prefill,
        "prefill 4096, window 512": {"q_lens": [4096], "kv_lens": [4096], "window": (511, 0)},
        "decode 1 x 32768": {"q_lens": [1], "kv_lens": [32768]},
        "decode 16 x 2048": decode,
        "512 of 2048 + 15 decodes": decode | {"q_lens": [512] + [1] * 15},
    }
    for key, value in [*(("head_dim", n) for n in (64, 80, 256)), ("q_heads", 8), ("q_heads", 56)]:
        shapes[f"prefill 2048, {key} {value}"] = prefill | {key: value}
        shapes[f"decode 16 x 2048, {key} {value}"] = decode | {key: value}
    for name, shape in shapes.items():
        problem = {"q_heads": 32, "kv_heads": 8, "head_dim": 128, "causal": True} | shape
        wake = MULTIPLY_ADDS / (2 * problem["head_dim"])
        yield name, partial(tilery.plan_attention, **problem), wake


def workloads():
    yield from attention_workloads()
    for planner in (tilery.plan_lut_matmul, tilery.plan_lut_linear):
        for n in (14336, 4096):
            for m in (1, 8, 32, 512):
                plan = partial(planner, m=m, n=n, k=4096, bits=4, group=(256, 128))
                yield f"{planner.__name__[5:]} {m} x {n} x 4096", plan, MULTIPLY_ADDS
    scan = tilery.sparse_map(**geometry_of(simulated_scan(), 1))
    for size in (16, 64, 128):
        plan = partial(tilery.plan_sparse_conv3d, scan, in_channels=size, out_channels=size)
        yield f"convolution, {size} channels", plan, MULTIPLY_ADDS / size**2
    plan = partial(tilery.plan_sparse_conv3d_pairs, num_voxels=len(simulated_scan()), kernel_size=3)
    yield "pair slots", plan, SLOTS
    for tokens in (4096, 65536):
        problem = {"num_tokens": tokens, "num_topk": 8, "num_experts": 256, "num_ranks": 32}
        yield f"layout of {tokens} tokens", partial(tilery.plan_dispatch_layout, **problem), IDS
    repeats = [(4096, 512, 34400), (131072, 16, 1101000), (1, 256, 105000), (1 << 20, 1, 1 << 23)]
    for rows, width, size in [*repeats, (512, 16, 4096), (32, 512, 256), (256, 512, 2048)]:
        plan = partial(tilery.plan_feeds_repeat, rows=rows, row_elements=width, output_size=size)
        yield f"repeat to {size} rows of {4 * width} B", plan, BYTES


def balance(planner, wake, cores):
    """The busiest core's load over an even share, and that share in wake-ups."""
    plan = planner(target={"name": "host", "cores": cores})
    assert tilery.check(plan) == []
    tiles = plan.to_dict()["tiles"]
    loads = np.bincount([tile["core"] for tile in tiles], [tile["cost"] for tile in tiles], cores)
    return loads.max() / loads.mean(), loads.mean() / wake


@pytest.mark.parametrize("cores", CORES)
def test_no_core_has_a_tenth_too_much_unless_that_costs_less_than_waking_it(cores):
    found = {name: balance(planner, wake, cores) for name, planner, wake in workloads()}
    # With less than a wake-up's work for each, planners leave cores idle on purpose.
    excess = {name: (ratio - 1) * share for name, (ratio, share) in found.items() if share >= 1}
    assert len(excess) > len(found) / 2
    assert [name for name in excess if found[name][0] > 1.10 and excess[name] > 1] == []


@pytest.mark.parametrize(("channels", "cores"), [(16, 8), (64, 32), (128, 64)])
def test_a_weight_gradient_is_even_on_up_to_half_as_many_cores_as_it_has_filters(channels, cores):
    scan = tilery.sparse_map(**geometry_of(simulated_scan(), 1))
    sizes = {"in_channels": channels, "out_channels": channels}
    planner = partial(tilery.plan_sparse_conv3d_weight_grad, scan, **sizes)
    assert balance(planner, MULTIPLY_ADDS, cores)[0] <= 1.10


if __name__ == "__main__":
    print("| workload |", *(f"{cores} cores (share in wake-ups) |" for cores in CORES))
    print("|---" * (1 + len(CORES)) + "|")
    for name, planner, wake in workloads():
        figures = (balance(planner, wake, cores) for cores in CORES)
        print(f"| {name} |", *(f"{ratio:.2f} ({share:.1f}) |" for ratio, share in figures))
