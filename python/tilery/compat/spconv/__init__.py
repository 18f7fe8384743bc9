"""spconv 2.x. This one package stands for both `spconv` and `spconv.pytorch`."""

import sys

from tilery.compat.spconv import constants, conv, core, modules, pool, utils
from tilery.compat.spconv.conv import (
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)
from tilery.compat.spconv.core import ConvAlgo, SparseConvTensor
from tilery.compat.spconv.modules import (
    Identity,
    SparseBatchNorm,
    SparseIdentity,
    SparseModule,
    SparseReLU,
    SparseSequential,
    ToDense,
)
from tilery.compat.spconv.pool import SparseMaxPool2d, SparseMaxPool3d

__version__ = "2.3.8"  # The release whose behaviour this follows.

__all__ = [
    "ConvAlgo",
    "Identity",
    "SparseBatchNorm",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseIdentity",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "constants",
    "conv",
    "core",
    "modules",
    "pool",
    "pytorch",
    "utils",
]

pytorch = sys.modules[f"{__name__}.pytorch"] = sys.modules[__name__]
for _name in ("conv", "core", "modules", "pool", "utils"):
    sys.modules[f"{__name__}.pytorch.{_name}"] = sys.modules[f"{__name__}.{_name}"]
