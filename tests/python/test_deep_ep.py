from pathlib import Path

import numpy as np
import pytest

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
