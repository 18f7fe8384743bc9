import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import numpy as np
import pytest

import tilery
from tilery import _core
from tilery._tools.cli.main import main

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=_core.supported_isas())
def isa(request):
    """Runs the test once for each instruction set that this CPU has."""
    usual = _core.active_isa()
    _core.force_isa(request.param)
    yield request.param
    _core.force_isa(usual)


@pytest.fixture(autouse=True)
def _restore_threads():
    usual = tilery.get_num_threads()
    yield
    tilery.set_num_threads(usual)


@pytest.fixture(autouse=True, scope="session")
def _keep_builds_out_of_the_home_folder(tmp_path_factory):
    os.environ.setdefault("TILERY_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def one_thread_and_a_seed():
    """spconv's CPU build gives other results from run to run on more threads."""
    import torch

    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(usual)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    """Real inputs and the full set of vectors, which are not part of the project."""
    folder = Path(__file__).resolve().parents[3] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("there is no ../shared folder")
    return folder


@pytest.fixture(scope="session")
def pretrained():
    """The name of a small language model on the Hugging Face hub."""
    return "distilbert/distilgpt2"


@pytest.fixture
def launch():
    """Runs a script under torchrun, on loopback, and returns what its ranks print."""

    def run(ranks, *command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        return subprocess.check_output(
            [sys.executable, "-m", "torch.distributed.run", *options, *map(str, command)],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            text=True,
            timeout=300,
        )

    return run


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail cleanly, and returns its one line of error."""

    def run(*arguments):
        result = cli(*arguments)
        assert (result.code, result.out) == (2, "")
        assert result.err.startswith("tilery: error: ")
        assert result.err.count("\n") == 1
        return result.err

    return run
