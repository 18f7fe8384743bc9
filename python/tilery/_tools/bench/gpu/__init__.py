"""The benchmark's workloads for a GPU. PyTorch holds their data, and is their peer."""
