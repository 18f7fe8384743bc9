"""Sparse convolution in plain PyTorch: search for pairs; then gather, multiply and scatter."""

import itertools
from collections.abc import Sequence
from typing import Any

# For each tap, the rows that it reads and the rows that it adds to. None stands for all, in order.
Pairs = list[tuple[Any, Any] | None]


class TorchForm:
    NAME = "PyTorch gather-matmul-scatter"

    def __init__(self, torch: Any, device: str = "cpu") -> None:
        self._torch, self._device = torch, device

    def _steps(self, shape: Sequence[int]) -> Any:
        depth, height, width = (size + 2 for size in shape)
        return self._torch.tensor(
            [depth * height * width, height * width, width, 1], device=self._device
        )

    def submanifold_pairs(self, indices: Any, shape: Sequence[int]) -> Pairs:
        """For a 3 x 3 x 3 kernel. Opposite taps share one search."""
        torch, steps = self._torch, self._steps(shape)
        keys, rows = (indices * steps).sum(1).sort()
        half = []
        _, plane, line, _ = steps.tolist()
        for d, h, w in list(itertools.product((-1, 0, 1), repeat=3))[:13]:
            wanted = keys + (d * plane + h * line + w)
            found = torch.searchsorted(keys, wanted)
            live = (keys[found] == wanted).nonzero()[:, 0]
            half.append((rows[found[live]], rows[live]))
        return [*half, None, *((outputs, inputs) for inputs, outputs in reversed(half))]

    def strided_pairs(
        self, indices: Any, shape: Sequence[int], layer: Any
    ) -> tuple[Pairs, Any, list[int]]:
        """Also returns the outputs' indices and shape."""
        torch = self._torch
        geometry = list(zip(shape, layer.kernel_size, layer.stride, layer.padding, strict=True))
        out_shape = [(size + 2 * pad - taps) // stride + 1 for size, taps, stride, pad in geometry]
        steps = self._steps(out_shape)
        moves = []
        for axis, (_, taps, stride, pad) in enumerate(geometry):
            scaled = indices[:, axis + 1] + pad - torch.arange(taps, device=self._device)[:, None]
            live = (scaled % stride == 0) & (scaled >= 0) & (scaled < stride * out_shape[axis])
            moves.append(list(zip(live, scaled // stride * steps[axis + 1], strict=True)))
        inputs, keys = [], []
        for d, h, w in itertools.product(*moves):
            inputs.append(rows := (d[0] & h[0] & w[0]).nonzero()[:, 0])
            keys.append(indices[rows, 0] * steps[0] + d[1][rows] + h[1][rows] + w[1][rows])
        out_keys, outputs = torch.cat(keys).unique(return_inverse=True)
        cells = [out_keys // steps[0], *(out_keys % steps[i] // steps[i + 1] for i in range(3))]
        pairs = zip(inputs, outputs.split([len(rows) for rows in inputs]), strict=True)
        return list(pairs), torch.stack(cells, 1), out_shape

    def convolve(self, features: Any, weight: Any, pairs: Pairs, outputs: int) -> Any:
        matrices = weight.flatten(1, 3).permute(1, 2, 0).contiguous()
        if None in pairs:
            out = features @ matrices[pairs.index(None)]
        else:
            out = features.new_zeros(outputs, len(weight))
        for matrix, tap in zip(matrices, pairs, strict=True):
            if tap is not None:
                out.index_add_(0, tap[1], features.index_select(0, tap[0]) @ matrix)
        return out

    def run(self, model: Any, x: Any) -> Any:
        """A SparseSequential of convolutions with no bias, and modules that take features."""
        features, indices, shape = x.features, x.indices.long(), x.spatial_shape
        known: dict[str, Pairs] = {}
        for layer in model:
            if not hasattr(layer, "subm"):
                features = layer(features)
                continue
            if not layer.subm:
                known[layer.indice_key], indices, shape = self.strided_pairs(indices, shape, layer)
            elif layer.indice_key not in known:
                known[layer.indice_key] = self.submanifold_pairs(indices, shape)
            features = self.convolve(features, layer.weight, known[layer.indice_key], len(indices))
        out = x.replace_feature(features)
        out.indices = indices
        return out
