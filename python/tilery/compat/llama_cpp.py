"""Importing this gives llama-cpp-python tilery's kernels, for the models that it then loads.

See docs/llama.md.
"""

import ctypes
import gc
import importlib
import warnings

from tilery._files.libraries import library_path

__all__: list[str] = []

_host = importlib.import_module("llama_cpp")  # It loads ggml.
ctypes.CDLL(str(library_path("tilery_ggml"))).tilery_ggml_attach()

if any(issubclass(type(found), _host.Llama) for found in gc.get_objects()):
    warnings.warn(
        "tilery takes no weights of a model that was loaded before this import", stacklevel=2
    )
