"""These tests need a GPU. tests/cpp/gpu runs the same kernels on the host."""

import pytest
import torch

import tilery


@pytest.fixture(autouse=True)
def _on_a_gpu():
    if tilery.gpu_count() == 0 or not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.manual_seed(0)
    yield
    torch.cuda.synchronize()
    tilery.check_gpu_inputs()


@pytest.fixture
def captured():
    """Captures a call, which fails if it waits for the device. Returns the graph and its result."""

    def capture(call):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = call()
        return graph, result

    return capture


@pytest.fixture
def reported():
    """Runs a call whose device data is bad, and returns the report."""

    def run(call):
        call()
        torch.cuda.synchronize()
        with pytest.raises(tilery.Error) as error:
            tilery.check_gpu_inputs()
        return str(error.value)

    return run
