"""What holds of every operator's arrays, plans and threads."""

import inspect
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tilery

ONES = np.ones((2, 2, 8), np.float32)
VOXELS = np.array([[0, 1, 1, 1], [0, 1, 1, 2]], np.int32)
WEIGHTS = tilery.lut_pack(
    np.ones((3, 8), np.uint8), np.ones((1, 1, 2), np.int8), bits=1, group=(3, 8)
)
MAP = tilery.sparse_map(VOXELS, 4, 1)
HEADS = {"q_heads": 2, "kv_heads": 2, "head_dim": 8, "dtype": np.float32}

# Each operator's arguments, and its planner's.
CALLS = {
    "attention": ((ONES, ONES, ONES), {"q_lens": [2], "kv_lens": [2], **HEADS}),
    "lut_matmul": (
        (np.ones((2, 8), np.int8), WEIGHTS),
        {"m": 2, "n": 3, "k": 8, "bits": 1, "group": (3, 8)},
    ),
    "sparse_conv3d": (
        (ONES[0], np.ones((3, 1, 1, 1, 8), np.float32), MAP),
        {"sparse_map": MAP, "in_channels": 8, "out_channels": 3},
    ),
    "sparse_conv3d_pairs": ((VOXELS, 3, (1, 4, 4, 4), 1, 1), {"num_voxels": 2, "kernel_size": 3}),
    "dispatch_layout": (
        (VOXELS, 4, 2),
        {"num_tokens": 2, "num_topk": 4, "num_experts": 4, "num_ranks": 2},
    ),
    "feeds_repeat": (
        (ONES, np.array([1, 2]), 4),
        {"rows": 2, "row_elements": 16, "output_size": 4},
    ),
}
each_operator = pytest.mark.parametrize("op", CALLS)


def call(op, *replaced, **options):
    arguments = (*replaced, *CALLS[op][0][len(replaced) :])
    results = getattr(tilery, op)(*arguments, **options)
    return results if isinstance(results, tuple) else (results,)


def plan(op, **options):
    return getattr(tilery, f"plan_{op}")(**CALLS[op][1] | options)


def as_out(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


@each_operator
def test_results_are_of_the_first_inputs_kind(op):
    for array, tensor in zip(call(op), call(op, torch.from_numpy(CALLS[op][0][0])), strict=True):
        assert (type(array), type(tensor)) == (np.ndarray, torch.Tensor)
        assert_array_equal(tensor, array)


@each_operator
def test_out_is_written_and_returned_and_a_plan_is_reusable(op):
    expected, made = call(op), plan(op)
    for _ in range(2):
        outs = [np.full_like(array, 5) for array in expected]
        for found, out, wanted in zip(
            call(op, plan=made, out=as_out(outs)), outs, expected, strict=True
        ):
            assert found is out
            assert_array_equal(out, wanted)


def read_only(array):
    array.flags.writeable = False
    return array


@each_operator
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (read_only, "read-only"),
        (lambda a: a[1:], "shape"),
        (lambda a: a.astype(np.float64), "float64"),
        (lambda a: np.repeat(a, 2, axis=-1)[..., ::2], "stride"),
        (lambda a: np.lib.stride_tricks.as_strided(a, strides=(0, *a.strides[1:])), "stride"),
        (lambda a: a.astype(a.dtype.newbyteorder()), "byte-swapped"),
        (lambda a: "text", "is a str"),
    ],
)
def test_an_unfit_out_is_refused(op, spoil, message):
    first, *rest = call(op)
    with pytest.raises(tilery.Error, match=f"^{op}: .*{message}"):
        call(op, out=as_out([spoil(first), *rest]))


@each_operator
def test_anything_in_any_argument_is_refused_as_an_error_or_accepted(op):
    odd = [None, "x", -1, 1.5, 2**70, [], [[1], [2, 3]], {}, object(), np.zeros(2, complex)]
    odd += [
        np.array("a"),
        np.array([None]),
        torch.zeros(2, device="meta"),
        torch.eye(2).to_sparse(),
    ]
    function = getattr(tilery, op)
    good = inspect.signature(function).bind(*CALLS[op][0]).arguments
    for target, arguments in ((function, good), (getattr(tilery, f"plan_{op}"), CALLS[op][1])):
        for name in inspect.signature(target).parameters:
            refusals = 0
            for value in odd:
                try:
                    target(**arguments | {name: value})
                except tilery.Error:
                    refusals += 1
            assert refusals >= len(odd) - 4, name


@each_operator
def test_a_plan_for_another_operator_problem_or_target_is_refused(op):
    other_op = "feeds_repeat" if op == "attention" else "attention"
    size = next(k for k, v in CALLS[op][1].items() if isinstance(v, int) and k != "q_heads")
    for wrong in (plan(other_op), plan(op, **{size: 1}), plan(op, target="Ascend910B1")):
        with pytest.raises(tilery.Error, match=f"^{op}: the plan was made for"):
            call(op, plan=wrong)


def test_an_out_that_overlaps_an_input_is_refused():
    q = ONES.copy()
    with pytest.raises(tilery.Error, match="overlaps"):
        tilery.attention(q, ONES, ONES, out=q)


def test_numpy_bfloat16_works_as_pytorchs_does(rng):
    q = rng.standard_normal((5, 2, 8)).astype(ml_dtypes.bfloat16)
    tensor = torch.from_numpy(q.astype(np.float32)).bfloat16()
    found = tilery.attention(q, q, q)
    assert found.dtype == q.dtype
    assert_array_equal(found.astype(np.float32), tilery.attention(tensor, tensor, tensor).float())


def test_forward_works_with_gradients_and_backward_says_why_not():
    op = "attention"
    (out,) = call(op, torch.tensor(CALLS[op][0][0], requires_grad=True))
    assert_array_equal(out.detach(), call(op)[0])
    with pytest.raises(tilery.Error, match=f"^{op}: .*inference only"):
        out.sum().backward()


def test_python_threads_share_one_plan(rng):
    qs = rng.standard_normal((8, 300, 2, 8), np.float32)
    shared_plan = plan("attention", q_lens=[300], kv_lens=[300])
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda q: tilery.attention(q, q, q, plan=shared_plan), qs))
    assert_array_equal(found, [tilery.attention(q, q, q) for q in qs])


def test_the_gil_is_released_while_a_kernel_runs():
    """Only another Python thread, running meanwhile, can see the output half written."""
    tilery.set_num_threads(1)
    q = np.ones((2048, 16, 64), np.float32)
    out = np.zeros_like(q)
    worker = threading.Thread(target=lambda: tilery.attention(q, q, q, out=out))
    worker.start()
    half_written = False
    while worker.is_alive() and not half_written:
        half_written = out[0, 0, 0] != 0 and out[-1, -1, -1] == 0
    worker.join()
    assert half_written


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )


def test_a_forked_child_can_use_threads():
    result = run_python("""
import os, sys, numpy as np, tilery
tilery.set_num_threads(2)
q = np.ones((512, 4, 64), np.float32)
tilery.attention(q, q, q)
if os.fork() == 0:
    os._exit(int(tilery.attention(q, q, q).mean().round()) + 40)
print(os.waitstatus_to_exitcode(os.wait()[1]), "torch" in sys.modules)
""")
    assert result.stdout == "41 False\n"


def test_the_environment_can_force_an_instruction_set():
    code = "from tilery._tools.cli.main import main; main(['targets'])"
    assert "using portable" in run_python(code, TILERY_ISA="portable").stdout
    assert "TILERY_ISA is 'mmx', but this CPU runs" in run_python(code, TILERY_ISA="mmx").stderr


@pytest.mark.parametrize("count", [0, -1, 10**6, 1.5, "2"])
def test_bad_thread_counts_are_refused(count):
    with pytest.raises(tilery.Error, match=r"^set_num_threads"):
        tilery.set_num_threads(count)


def test_only_what_is_listed_is_public():
    need_torch = {"compat", "nn", "torch_ops"}  # There only once they have been imported.
    found = {name for name in dir(tilery) if name[0] != "_"} - need_torch
    assert found == set(tilery.__all__) - {"__version__"}


def test_autograd_notices_that_a_saved_tensor_was_written_to():
    rows = torch.ones(1, 1, 1, 8)
    for write in (
        lambda saved: tilery.attention(rows, rows, rows, out=saved),
        lambda saved: tilery.append_kv(rows, rows, saved, rows.clone(), cache_lens=[0]),
    ):
        saved = torch.zeros_like(rows)
        loss = (torch.ones(8, requires_grad=True) * saved).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
        with torch.inference_mode():
            write(untracked := torch.zeros_like(rows))
        write(untracked)
        assert torch.equal(untracked, rows)


def test_every_float_input_of_a_call_refuses_a_backward_pass():
    x, wanted = torch.ones(1, 1, 8), torch.ones(1, requires_grad=True)
    codes = x.to(torch.int8)
    for result in (
        tilery.attention(x, x, x, alibi_slopes=wanted),
        tilery.attention(x, codes, codes, k_scale=wanted, v_scale=1),
        tilery.attention(x, codes, codes, k_scale=1, v_scale=wanted),
        tilery.merge_attention([(x, wanted[None])])[0],
        tilery.voxelize(x[0] * wanted, 1, (0, 0, 0, 4, 4, 4)).features,
    ):
        with pytest.raises(tilery.Error, match="inference only"):
            result.sum().backward()
