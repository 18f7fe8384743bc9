"""Point clouds, and the voxels that they occupy."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilery
from tilery._core import Error
from tilery._files.access import read_bytes
from tilery._tools.files.tensors import read_array

_MAX_BYTES = 1 << 30

# Floats to a point, by the end of a name. nuScenes uses .pcd.bin, and KITTI plain .bin.
_WIDTHS = {".xyz.bin": 3, ".pcd.bin": 5, ".bin": 4}
_LIKELY_WIDTHS = range(3, 17)
_BINS = 8
# Twice the right width has more contrast where a scanner's beams take turns.
_ENOUGH = 0.5


def _contrast(bins: NDArray[np.intp], width: int) -> float:
    """How much the columns differ in the values that they hold, beyond what chance would give.

    This is chi-squared for each value: 0 if the columns are alike, 1 for each that stands apart.
    """
    rows = bins[: len(bins) // width * width].reshape(-1, width)
    counts = np.array([np.bincount(column, minlength=_BINS) for column in rows.T])
    expected = np.maximum(counts.mean(axis=0), 1)
    chance = (width - 1) * (_BINS - 1)
    squares = ((counts - counts.mean(axis=0)) ** 2 / expected).sum()
    return float(squares - chance - 5 * np.sqrt(2 * chance)) / rows.size


def _other_width(values: NDArray[np.float32], width: int) -> int | None:
    """The width that the values themselves show, if it is plainly not `width`.

    At the right width the columns differ, as heights do from intensities. A wrong one mixes them.
    """
    sample = values[: 1 << 18]
    if len(sample) < 2 * max(_LIKELY_WIDTHS):
        return None
    bins = np.searchsorted(np.sort(sample), sample) * _BINS // len(sample)
    contrasts = {other: _contrast(bins, other) for other in _LIKELY_WIDTHS}
    enough = _ENOUGH * max(contrasts.values())
    if enough < 0.02 or contrasts[width] >= enough:
        return None
    return next(other for other, contrast in contrasts.items() if contrast >= enough)


def _read_bin(path: Path, columns: int | None) -> NDArray[Any]:
    """The file does not state its width, so one that was not given is held against the values."""
    data = read_bytes(path, _MAX_BYTES)
    values = np.frombuffer(data, "<f4", len(data) // 4)
    width = columns or next(n for end, n in _WIDTHS.items() if path.name.lower().endswith(end))
    if not columns and (other := _other_width(values, width)):
        raise Error(
            f"{path}: its name stands for {width} float32 values to a point, but its values "
            f"seem to come in groups of {other}; if they do, give --cloud-columns {other}"
        )
    if width < 3 or len(data) % (4 * width) != 0:
        raise Error(
            f"{path}: {len(data)} bytes are not whole points of {width} float32 values, "
            "x, y and z first; set --cloud-columns"
        )
    return values.reshape(-1, width)


def _read_npy(path: Path) -> NDArray[Any]:
    points = read_array(path)
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
        raise Error(
            f"{path}: holds {points.dtype} {list(points.shape)}, but must be numbers [N, 3 or more]"
        )
    return points


def _parse_pcd(file: Any) -> tuple[NDArray[Any], int]:
    from pypcd4.pypcd4 import PointCloud

    cloud = PointCloud.from_fileobj(file)
    return np.column_stack([cloud.pc_data[axis] for axis in "xyz"]), cloud.metadata.points


def _parse_ply(file: Any) -> tuple[NDArray[Any], int]:
    from trimesh.exchange.ply import load_ply

    mesh = load_ply(file, fix_texture=False, skip_materials=True)
    stated = mesh["metadata"]["_ply_raw"]["vertex"]["length"]
    return np.asarray(mesh.get("vertices", ()), float).reshape(-1, 3), stated


_PARSERS = {".pcd": _parse_pcd, ".ply": _parse_ply}


def _read_with_header(path: Path, suffix: str) -> NDArray[Any]:
    file = io.BytesIO(read_bytes(path, _MAX_BYTES))
    try:
        points, stated = _PARSERS[suffix](file)
    except MemoryError:
        raise
    except ImportError as error:
        package = (error.name or "").partition(".")[0]
        raise Error(f"{path}: reading {suffix} needs `pip install {package}`") from error
    except Exception as error:  # Neither library has an error of its own for a damaged file.
        reason = " ".join(str(error).split())[:200]
        raise Error(f"{path}: cannot be read as {suffix} with x, y and z: {reason}") from None
    if len(points) != stated:
        raise Error(f"{path}: holds {len(points):,} points, but its header says {stated:,}")
    return points


def read_points(path: Path, columns: int | None = None) -> NDArray[np.float64]:
    """[N, 3] of x, y, z. Drops points that are not finite, which scanners write for no return."""
    suffix = path.suffix.lower()
    if suffix == ".bin":
        points = _read_bin(path, columns)
    elif suffix == ".npy":
        points = _read_npy(path)
    elif suffix in _PARSERS:
        points = _read_with_header(path, suffix)
    else:
        raise Error(f"{path}: a point cloud's name must end in .bin, .npy, .pcd or .ply")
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
    # In units of voxels, so that the grid's planes pass through the origin whatever the bounds.
    scaled = np.ascontiguousarray(points / size)
    bounds = [*np.floor(scaled.min(axis=0)), *np.floor(scaled.max(axis=0)) + 2]
    indices: NDArray[np.int32] = tilery.voxelize(scaled, 1, bounds, reduce="first").indices
    return indices
