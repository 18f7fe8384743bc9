"""Importing this gives llama-cpp-python tilery's kernels, for the models that it then loads.

See docs/llama.md.
"""

import ctypes
import importlib

from tilery._files.libraries import library_path

__all__: list[str] = []

importlib.import_module("llama_cpp")  # It loads ggml.
ctypes.CDLL(str(library_path("tilery_ggml"))).tilery_ggml_attach()
