"""The operators as `torch.library` ops, a file for each."""

from tilery._versions import require_recent

require_recent("torch")
