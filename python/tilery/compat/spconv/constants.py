"""Stands for `spconv.constants`, `spconv.cppconstants` and `spconv.pytorch.constants`.

Callers read some of these, and OpenPCDet sets one. Setting them has no effect.
"""

import re

import torch

ALL_WEIGHT_IS_KRSC = True
CPU_ONLY_BUILD = False
FILTER_HWIO = False
PYTORCH_VERSION = [int(part) for part in re.findall(r"\d+", torch.__version__)[:3]]
SAVED_WEIGHT_LAYOUT = ""
SPCONV_ALLOW_TF32 = False
SPCONV_DO_SORT = True
SPCONV_FX_TRACE_MODE = False
SPCONV_USE_DIRECT_TABLE = False
TORCH_HAS_AMP = True

is_amp_enabled = torch.is_autocast_enabled
