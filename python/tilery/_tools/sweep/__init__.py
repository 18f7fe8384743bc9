"""Trying a tiling function on many shapes, and shrinking what it gets wrong."""
