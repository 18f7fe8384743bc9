"""What needs PyTorch: the operators as `torch.library` ops, autograd, and quantised layers."""

from tilery._torch.versions import require_recent

require_recent("torch")
