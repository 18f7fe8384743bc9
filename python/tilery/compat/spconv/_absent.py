"""spconv's names that tilery lacks. Each can be imported, and is refused when it is used."""

import sys
from types import ModuleType
from typing import Any, NoReturn

import tilery

_IMPLICIT_GEMM = "use the calls that take indice_pairs, or the layers"
_BOXES = "tilery has no operators on boxes"
_OWN_BUILD = "it is part of how spconv itself is built and run"
_INT8 = "tilery has no int8 sparse convolution"

# For each module of ours: the reasons, and their names.
_NAMES = {
    "core": {
        _IMPLICIT_GEMM: ["ImplicitGemmIndiceData"],
        _OWN_BUILD: ["AlgoHint", "ThrustSortAllocator"],
        "use SparseConvTensor.dense": ["scatter_nd"],
    },
    "conv": {"derive from SparseConvolution": ["SparseConvolutionBase"]},
    "functional": {
        _IMPLICIT_GEMM: [
            "SparseAvgPoolImplicitGemmFunction",
            "SparseImplicitGemmFunction",
            "SparseMaxPoolImplicitGemmFunction",
            "implicit_gemm",
            "indice_avgpool_implicit_gemm",
            "indice_maxpool_implicit_gemm",
        ],
        "call functional.indice_conv, or the like": [
            "SparseConvFunction",
            "SparseInverseConvFunction",
            "SparseMaxPoolFunction",
            "SubMConvFunction",
        ],
        _OWN_BUILD: ["identity_decorator"],
    },
    "modules": {"use a forward hook": ["PrintCurrentTime", "PrintTensorMeta"]},
    "ops": {
        _IMPLICIT_GEMM: [
            "fused_indice_conv",
            "get_indice_pairs_implicit_gemm",
            "implicit_gemm",
            "implicit_gemm_backward",
            "indice_avgpool_implicit_gemm",
            "indice_avgpool_implicit_gemm_backward",
            "indice_maxpool_implicit_gemm",
            "indice_maxpool_implicit_gemm_backward",
        ]
    },
    "utils": {
        _BOXES: [
            "non_max_suppression_cpu",
            "rbbox_intersection",
            "rbbox_iou",
            "rbbox_iou_loss",
            "rotate_non_max_suppression_cpu",
        ],
        "use spconv.pytorch.utils.PointToVoxel": [f"Point2VoxelGPU{n}d" for n in (1, 2, 3, 4)],
    },
}

# Whole modules, by reason.
_MODULES = {
    _OWN_BUILD: [
        "algo",
        "algocore",
        "benchmark",
        "build",
        "core_cc",
        "cppcore",
        "debug_utils",
        "gencode",
        "test_utils",
    ],
    "use torch.unique or torch.searchsorted": ["hash"],
    _INT8: ["interpreter", "quantization"],
}


def _refusing(name: str, reason: str) -> type:
    """A class, so that it can also be derived from and given to `isinstance`."""

    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise tilery.Error(f"spconv: {name} is not supported; {reason}")

    return type(name.rpartition(".")[2], (), {"__new__": refuse, "apply": staticmethod(refuse)})


class _AbsentModule(ModuleType):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name)
        self.__path__, self._reason = [], reason

    def __getattr__(self, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return _refusing(f"{self.__name__.rpartition('.')[2]}.{name}", self._reason)


def add_to(package: ModuleType) -> None:
    for module, reasons in _NAMES.items():
        for reason, names in reasons.items():
            for name in names:
                setattr(getattr(package, module), name, _refusing(f"{module}.{name}", reason))
    for reason, modules in _MODULES.items():
        for module in modules:
            absent = _AbsentModule(f"{package.__name__}.{module}", reason)
            setattr(package, module, sys.modules.setdefault(absent.__name__, absent))
