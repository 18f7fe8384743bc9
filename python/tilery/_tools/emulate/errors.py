"""The refusals that a sweep counts and goes on from."""

from tilery._core import Error


class RefusedError(Error):
    """The operator's own functions turned the case down."""


class BuildError(Error):
    """The source cannot be built here: it is out of scope, or does not compile."""
