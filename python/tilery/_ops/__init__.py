"""Signatures for the operators. Each hands its arguments to C++, which checks them all.

A file whose name starts with an underscore serves every operator.
"""
