"""Importing this registers tilery's operators with PyTorch, as `torch.ops.tilery.*`.

docs/compile.md lists them, and says which calls turn into them under `torch.compile` by themselves.
"""

from tilery._torch import calls as _calls  # noqa: F401
from tilery._torch.lut_matmul import gpu_weights_tensor, weights_tensor

__all__ = ["gpu_weights_tensor", "weights_tensor"]
