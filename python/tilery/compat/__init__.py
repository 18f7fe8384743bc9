"""Other libraries' calls, computed by tilery. Each module needs PyTorch."""

__all__: list[str] = []
