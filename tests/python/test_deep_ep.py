from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from tilery.compat.deep_ep import Buffer

HERE = Path(__file__).resolve().parent


def test_four_ranks_on_generated_routing(launch, tmp_path, rng):
    table = np.hstack([rng.integers(0, 64, (90, 6)), rng.random((90, 6))])
    np.savetxt(tmp_path / "routing.csv", table, delimiter=",", header="ids and weights")
    assert launch(4, HERE / "deep_ep_ranks.py", tmp_path / "routing.csv").split() == ["passed"] * 3


@pytest.mark.parametrize("ranks", [2, 4])
def test_on_real_routing(launch, shared, ranks):
    files = sorted((shared / "data/moe").glob("*.csv"))
    assert launch(ranks, HERE / "deep_ep_ranks.py", *files).split() == ["passed"] * (ranks - 1)


def test_the_example_agrees_with_one_process(launch):
    output = launch(2, HERE.parents[1] / "examples/expert_parallel.py")
    assert output.startswith("2 ranks, 16 experts")
    assert float(output.split()[-1]) < 1e-6


@pytest.mark.parametrize(
    ("asked_for", "backends", "place"),
    [
        ("undefined", "cuda:nccl", "cuda"),
        ("cuda:nccl", "cuda:nccl", "cuda"),
        ("nccl", "cuda:nccl", "cuda"),
        ("undefined", "cpu:gloo,cuda:nccl", "cpu"),
    ],
)
def test_the_header_goes_where_the_group_can_carry_it(asked_for, backends, place):
    """On a mock of the group, with fake tensors, which can be on a GPU where there is none."""
    answers = {"rank": 0, "world_size": 1, "backend": asked_for, "backend_config": backends}
    getters = {f"get_{name}": mock.Mock(return_value=value) for name, value in answers.items()}
    send = mock.Mock(side_effect=ConnectionError)
    with (
        mock.patch.multiple(torch.distributed, all_to_all_single=send, **getters),
        mock.patch("torch.tensor", lambda values, device: torch.empty(1, 2, device=device)),
        FakeTensorMode(),
        pytest.raises(ConnectionError),
    ):
        Buffer(None).combine(None, None)
    assert send.call_args.args[1].device.type == place
