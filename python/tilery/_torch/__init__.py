"""The operators as `torch.library` ops, a file for each."""
