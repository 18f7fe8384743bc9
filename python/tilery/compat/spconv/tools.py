"""Stands for `spconv.tools`."""

from contextlib import AbstractContextManager, nullcontext

__all__ = ["CUDAKernelTimer"]


class CUDAKernelTimer:
    """It times nothing, as in spconv's CPU build."""

    def __init__(self, enable: bool = True) -> None:
        self.enable = False

    def namespace(self, name: str) -> AbstractContextManager[None]:
        """A context that does nothing."""
        return nullcontext()

    def record(self, name: str, stream: int = 0) -> AbstractContextManager[None]:
        """A context that does nothing."""
        return nullcontext()

    def get_all_pair_time(self) -> dict[str, float]:
        """Always empty."""
        return {}
