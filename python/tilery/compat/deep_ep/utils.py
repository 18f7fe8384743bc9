"""Events. Each call is ordered on the current stream, so there is never anything to wait for."""

from collections.abc import Callable
from typing import Any

__all__ = ["EventHandle", "EventOverlap"]


class EventHandle:
    """Stands for DeepEP's event. Its work is always done."""

    def current_stream_wait(self) -> None:
        """Does nothing."""


class EventOverlap:
    """The event that a buffer's calls return. Leaving a `with` block waits for it.

    Args:
        event: An `EventHandle`, which is only kept.
        extra_tensors: Tensors to keep alive as long as this object.
    """

    def __init__(self, event: Any = None, extra_tensors: Any = None) -> None:
        self.event, self.extra_tensors = event, extra_tensors
        self.hook_after_wait: Callable[[], object] | None = None
        self._release_on_exit = False

    def current_stream_wait(self, release_handle: bool = False) -> None:
        """Runs the registered hook, once. With `release_handle`, also drops `event`."""
        hook, self.hook_after_wait = self.hook_after_wait, None
        if hook is not None:
            hook()
        if release_handle:
            self.event = None

    def register_hook_after_wait(self, hook_after_wait: Callable[[], object]) -> None:
        """Has the next wait call this function."""
        self.hook_after_wait = hook_after_wait

    def __call__(self, release_handle: bool = False) -> "EventOverlap":
        """For `with event(release_handle=True)`."""
        self._release_on_exit = release_handle
        return self

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, *exception: object) -> None:
        release, self._release_on_exit = self._release_on_exit, False
        self.current_stream_wait(release)
