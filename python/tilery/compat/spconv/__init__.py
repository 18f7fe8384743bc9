"""spconv 2.x. This one package stands for both `spconv` and `spconv.pytorch`."""

import sys
from types import ModuleType

from tilery.compat.spconv import (
    _absent,
    constants,
    conv,
    core,
    functional,
    modules,
    ops,
    pool,
    tables,
    tools,
    utils,
)
from tilery.compat.spconv.conv import (
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseConvTranspose4d,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SparseInverseConv4d,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)
from tilery.compat.spconv.core import ConvAlgo, SparseConvTensor
from tilery.compat.spconv.modules import (
    Identity,
    RemoveGrid,
    SparseBatchNorm,
    SparseIdentity,
    SparseModule,
    SparseReLU,
    SparseSequential,
    ToDense,
    assign_name_for_sparse_modules,
)
from tilery.compat.spconv.pool import (
    SparseAvgPool1d,
    SparseAvgPool2d,
    SparseAvgPool3d,
    SparseGlobalAvgPool,
    SparseGlobalMaxPool,
    SparseMaxPool1d,
    SparseMaxPool2d,
    SparseMaxPool3d,
    SparseMaxPool4d,
)
from tilery.compat.spconv.tables import AddTable, ConcatTable, JoinTable

__version__ = "2.3.8"  # The release whose behaviour this follows.
SPCONV_VERSION_NUMBERS = [2, 3, 8]

__all__ = [
    "AddTable",
    "ConcatTable",
    "ConvAlgo",
    "Identity",
    "JoinTable",
    "RemoveGrid",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseBatchNorm",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseIdentity",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "assign_name_for_sparse_modules",
    "constants",
    "conv",
    "core",
    "functional",
    "modules",
    "ops",
    "pool",
    "pytorch",
    "tables",
    "tools",
    "utils",
]

pytorch = sys.modules[__name__]
cppconstants, identity, spatial = constants, modules, tables
_absent.add_to(pytorch)
sys.modules[f"{__name__}.__version__"] = pytorch  # In spconv, a module holds it.
AlgoHint = vars(core)["AlgoHint"]

for _name, _module in list(vars(pytorch).items()):
    if isinstance(_module, ModuleType) and _module.__name__.startswith(__name__):
        for _parent in (__name__, f"{__name__}.pytorch"):
            sys.modules[f"{_parent}.{_name}"] = _module
