"""Point clouds, and the voxels that they occupy."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tilery._core import Error
from tilery._files.access import read_bytes
from tilery._files.tensors import read_array

_MAX_BYTES = 1 << 30


def read_points(path: Path, columns: int | None = None) -> NDArray[np.float64]:
    """[N, 3] of x, y, z. Drops points that are not finite, which scanners write for no return."""
    if path.suffix.lower() == ".npy":
        points = read_array(path)
        if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
            raise Error(
                f"{path}: holds {points.dtype} {list(points.shape)}, "
                "but must be numbers [N, 3 or more]"
            )
    elif path.suffix.lower() == ".bin":
        columns = columns or (3 if path.name.lower().endswith(".xyz.bin") else 4)
        data = read_bytes(path, _MAX_BYTES)
        if columns < 3 or len(data) % (4 * columns) != 0:
            raise Error(
                f"{path}: {len(data)} bytes are not whole points of {columns} float32 values, "
                "x, y and z first; set --cloud-columns"
            )
        points = np.frombuffer(data, "<f4").reshape(-1, columns)
    else:
        raise Error(f"{path}: a point cloud's name must end in .bin or .npy")
    finite: NDArray[np.float64] = points[np.isfinite(points[:, :3]).all(axis=1), :3].astype(float)
    if len(finite) == 0:
        raise Error(f"{path}: holds no finite points")
    return finite


def occupied_voxels(points: NDArray[np.float64], size: float) -> NDArray[np.int32]:
    """Rows of (0, d, h, w) = (0, z, y, x), in the order in which the scan first meets them."""
    span = float(points.max()) - float(points.min())
    if not 0 < size < np.inf or not span / size < 2**30:
        raise Error(
            f"voxels of size {size:g} cannot cover points that span {span:g}; the size must be "
            "positive and give fewer than 2^30 to a side"
        )
    cells = np.floor(points[:, ::-1] / size)
    cells -= cells.min(axis=0)
    first_seen = np.sort(np.unique(cells, axis=0, return_index=True)[1])
    return np.pad(cells[first_seen], ((0, 0), (1, 0))).astype(np.int32)
