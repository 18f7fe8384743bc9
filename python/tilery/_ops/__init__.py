"""Signatures for the operators. Each hands its arguments to C++, which checks them all."""
