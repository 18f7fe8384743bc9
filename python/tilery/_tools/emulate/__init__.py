"""Runs an Ascend operator from its own source, on the stand-in of cann/. See docs/emulate.md."""
