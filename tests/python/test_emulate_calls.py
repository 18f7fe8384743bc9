"""The stand-in's vector calls and copies against NumPy, through cann/tests/calls."""

import numpy as np
import pytest

from emulate_support import CANN, CHIP, kinds, needs_runner, run

pytestmark = needs_runner

FOLDER = "tests/calls"


def per_block(a):
    return 32 // a.itemsize


def sorted_with_indices(a, _):
    order = np.argsort(-a[:64], kind="stable")
    return [*a[order], *order]


def masked_add(a, b):
    n, y = per_block(a), np.zeros(256)
    y[:5], y[n : n + 5] = a[:5] + b[:5], a[2 * n : 2 * n + 5] + b[:5]
    return y


def padded(a, _):
    filler = [9] * (per_block(a) - 4)
    return [9, *a[:3], *filler, 9, *a[5:8], *filler]


# The start of y. The rest is zeros.
ANSWERS = {
    "Sub": np.subtract,
    "Div": np.divide,
    "Maxs": lambda a, _: np.maximum(a, 1),
    "Exp": lambda a, _: np.exp(a.astype(float)),
    "Tanh": lambda a, _: np.tanh(a.astype(float)),
    "Axpy": lambda a, b: 2 * a + b,
    "Fma": lambda a, b: a * b + a,
    "formula": np.multiply,
    "masked Add": masked_add,
    "Cast rint": lambda a, _: np.rint(a),
    "Cast round": lambda a, _: np.trunc(a + np.sign(a) / 2),
    "Cast floor": lambda a, _: np.floor(a),
    "scalars": lambda *_: [1.5 + 2 - 2],
    "Select": np.minimum,
    "Select formula": np.maximum,
    "Select scalar": lambda a, _: np.where(a >= 0, a, 7),
    "ReduceSum": lambda a, _: [a[:100].sum(dtype=float)],
    "ReduceMax": lambda a, _: [a[:100].max()],
    "WholeReduceSum": lambda a, _: a.reshape(16, 16)[:2, :10].sum(1),
    "WholeReduceMin": lambda a, _: a.reshape(16, 16)[:2, :10].min(1),
    "BlockReduceMax": lambda a, _: a.reshape(-1, per_block(a))[:8].max(1),
    "PairReduceSum": lambda a, _: a[: 16 * per_block(a)].reshape(-1, 2).sum(1),
    "Sum": lambda a, _: a.reshape(16, 16)[:4, :13].sum(1),
    "ReduceMax RA": lambda a, _: a.reshape(16, 16)[:4, :13].max(0),
    "Sort": sorted_with_indices,
    "MrgSort": sorted_with_indices,
    "Brcb": lambda a, _: a[:8].repeat(per_block(a)),
    "Broadcast": lambda a, _: a[:16].repeat(16),
    "Gather": lambda a, _: a[::-1],
    "TransDataTo5HD": lambda a, _: a.reshape(16, 16).T,
    "padded": padded,
    "compact": lambda a, _: [*a[:3], *a[5:8], *[a[0]] * (per_block(a) - 6)],
    "strided": lambda a, _: a.reshape(16, 16).T,
    "looped": lambda a, _: a.reshape(2, 4, 32)[:, :2, :16],
}


@pytest.fixture(params=[np.float32, np.float16])
def pair(request, rng):
    """Quarters, so that sums are exact and there are ties to round."""
    a, b = rng.integers(-16, 17, 256) / 4, rng.integers(1, 17, 256) / 4
    a[0] = -2.25
    return [a.astype(request.param), b.astype(request.param)]


@pytest.mark.parametrize("call", ANSWERS)
def test_a_call_gives_numpys_answer(call, pair):
    emulation = run(FOLDER, inputs={"pair": pair}, attrs={"call": call})
    assert (emulation.findings, emulation.outputs["y"].dtype) == ([], pair[0].dtype)
    start = np.ravel(ANSWERS[call](*pair)).astype(pair[0].dtype)
    np.testing.assert_array_equal(emulation.outputs["y"], np.pad(start, (0, 256 - start.size)))


def test_an_output_takes_the_shape_that_the_kernel_computes(pair):
    y = run(FOLDER, inputs={"pair": pair}, attrs={"call": "GatherMask"}).outputs["y"]
    np.testing.assert_array_equal(y, pair[0][1:64:2])


def test_lists_and_values_come_from_the_command_line(cli):
    flags = ("--shape", "pair=256", "pair=256", "--value", "factor=3", "--attr", "call=Sub")
    report = cli("emulate", CANN / FOLDER, "--target", CHIP, *flags, "--json").json()
    assert [tensor["name"] for tensor in report["tensors"]] == ["pair.0", "pair.1", "factor", "y"]
    assert (report["ok"], report["fields"]["factor"]) == (True, {"values": [0, 3]})
    assert report["tiling_key"] == 0 | 1 << 8 | 1 << 9  # float32, true, the second of 64 and 256


def test_a_key_with_an_undeclared_value_is_invalid():
    assert kinds(run(FOLDER, shapes={"pair": [[128], [128]]}, attrs={"call": ""})) == {"invalid"}
