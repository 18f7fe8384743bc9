"""What the tests of the spconv front share."""

import torch


def random_input(shape, channels=4, share=0.06, duplicates=False):
    indices = (torch.rand(2, *shape) < share).nonzero().int()
    if duplicates:
        indices = torch.cat([indices, indices[::3], indices[::6]])
    indices = indices[torch.randperm(len(indices))].contiguous()
    return torch.randn(len(indices), channels), indices, list(shape), 2


def assert_close(found, wanted, share=1e-5):
    """Within a share of the largest value, which is how the rounding of a sum behaves."""
    assert wanted.any()
    scale = wanted.abs().max().item()
    torch.testing.assert_close(found.double(), wanted.double(), rtol=0, atol=share * scale)
