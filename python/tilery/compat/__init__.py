"""Other libraries' calls, computed by tilery. Each module but `llama_cpp` needs PyTorch."""

import importlib
import importlib.util
import sys

from tilery._core import Error

__all__ = ["install"]

_LIBRARIES = ("deep_ep", "flash_attn", "spconv")


def install(library: str) -> None:
    """Makes `import <library>` give tilery's version, so that a model's source needs no edit.

    Args:
        library: `"deep_ep"`, `"flash_attn"` or `"spconv"`.

    Raises:
        Error: If the name is another, or the real library has been imported already.
    """
    if library not in _LIBRARIES:
        raise Error(f"install: the library is {library!r}, but must be one of {_LIBRARIES}")
    prefix = f"{__name__}.{library}"
    ours = importlib.import_module(prefix)
    if sys.modules.get(library, ours) is not ours:
        raise Error(f"install: the real {library} is imported already; call install before that")
    for name, module in list(sys.modules.items()):
        if name == prefix or name.startswith(f"{prefix}."):
            sys.modules[library + name.removeprefix(prefix)] = module
    if library == "spconv" and "cumm" not in sys.modules and not importlib.util.find_spec("cumm"):
        for name in ("", ".tensorview", ".tensorview.gemm", ".core_cc", ".core_cc.tensorview_bind"):
            sys.modules[f"cumm{name}"] = sys.modules[f"{prefix}._tensorview"]
