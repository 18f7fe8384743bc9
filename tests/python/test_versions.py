"""A library older than pyproject.toml allows is named when the module that needs it is imported."""

import importlib
import re
import sys
from pathlib import Path

import pytest

from tilery._torch.versions import OLDEST, require_recent


def test_the_minimums_are_those_that_the_package_declares():
    declared = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    assert set(re.findall(r'"(torch|transformers)>=(.*?)"', declared)) == set(OLDEST.items())


@pytest.mark.parametrize(
    ("module", "library", "version"),
    [
        ("nn", "torch", "2.3.1+cpu"),
        ("torch_ops", "torch", "1.13.0"),
        ("compat.flash_attn", "torch", "2.3.1"),
        ("compat.transformers", "transformers", "4.57.1"),
    ],
)
def test_an_old_library_is_refused_by_name(module, library, version, monkeypatch):
    importlib.import_module(f"tilery.{module}")
    monkeypatch.setattr(sys.modules[library], "__version__", version)
    checking = ("tilery.compat", "tilery._torch") if library == "torch" else "tilery.compat"
    for name in [name for name in sys.modules if name.startswith(checking)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delitem(sys.modules, f"tilery.{module}", raising=False)
    with pytest.raises(ImportError, match=f"needs {library} .* but {re.escape(version)} is"):
        importlib.import_module(f"tilery.{module}")


@pytest.mark.parametrize("version", ["2.4.0a0+git1", "2.10.0", "3.0"])
def test_releases_are_compared_as_numbers(version, monkeypatch):
    monkeypatch.setattr("torch.__version__", version)
    assert require_recent("torch") is None
