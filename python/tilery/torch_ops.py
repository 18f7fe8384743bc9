"""Importing this registers tilery's operators with PyTorch, as `torch.ops.tilery.*`.

`torch.compile` needs no such step: tilery's own calls turn into these while they are traced.
"""

from tilery._torch import attention as _attention  # noqa: F401

__all__: list[str] = []
