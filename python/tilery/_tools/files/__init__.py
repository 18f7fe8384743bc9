"""The tables, point clouds and tensors that commands read."""
