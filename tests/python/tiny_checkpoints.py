"""Writes a tiny model as GPTQ, AWQ and compressed-tensors do, from random codes.

Given the same codes, these packers write the tensors that AutoGPTQ 0.7.1, AutoAWQ 0.2.9 and
compressed-tensors 0.21 do; with act-order, those of compressed-tensors 0.10.
"""

import json
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch


class Coded(NamedTuple):
    bits: int
    codes: torch.Tensor  # [N, K], unsigned.
    scales: torch.Tensor  # [N, groups].
    zeros: torch.Tensor  # [N, groups].
    groups: torch.Tensor  # [K], the group of each column.

    def floats(self):
        return self.scales.float()[:, self.groups] * (self.codes - self.zeros[:, self.groups])


def coded(n, k, *, bits=4, group_size=32, symmetric=False, act_order=False, dtype=torch.half):
    groups = torch.arange(k) // (k if group_size == -1 else group_size)
    shape = n, int(groups[-1]) + 1
    zeros = torch.full(shape, 2 ** (bits - 1)) if symmetric else torch.randint(2**bits, shape)
    scales = ((0.5 + torch.rand(shape)) / 2**bits / k**0.5).to(dtype)
    groups = groups[torch.randperm(k)] if act_order else groups
    return Coded(bits, torch.randint(2**bits, (n, k)), scales, zeros, groups)


def words(rows, bits):
    """Each row as one long number, whose lowest digit is its first value, cut into int32."""
    size = -(-rows.shape[1] * bits // 32) * 4
    numbers = (sum(value << (bits * i) for i, value in enumerate(row)) for row in rows.tolist())
    stream = b"".join(number.to_bytes(size, "little") for number in numbers)
    return torch.from_numpy(np.frombuffer(stream, "<i4").reshape(len(rows), -1).copy())


def as_gptq(matrix, settings):
    less = int(settings.get("checkpoint_format", "gptq") == "gptq")
    return {
        "qweight": words(matrix.codes, matrix.bits).T,
        "qzeros": words((matrix.zeros.T - less) % 2**matrix.bits, matrix.bits),
        "scales": matrix.scales.T,
        "g_idx": matrix.groups.int(),
    }


def as_awq(matrix, settings):
    rows = torch.arange(len(matrix.codes)).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    return {
        "qweight": words(matrix.codes[rows].T, 4),
        "qzeros": words(matrix.zeros[rows].T, 4),
        "scales": matrix.scales.T,
    }


def as_compressed_tensors(matrix, settings):
    weights = settings["config_groups"]["group_0"]["weights"]
    tensors = {
        "weight_packed": words(matrix.codes, 4),
        "weight_scale": matrix.scales,
        "weight_shape": torch.tensor(matrix.codes.shape),
    }
    if not weights["symmetric"]:
        tensors["weight_zero_point"] = words(matrix.zeros.T, 4).T
    if weights["actorder"] == "group":
        tensors["weight_g_idx"] = matrix.groups.int()
    return tensors


PACKERS = {"gptq": as_gptq, "awq": as_awq, "compressed-tensors": as_compressed_tensors}


def settings_for(method, *, bits=4, group_size=32, symmetric=False, act_order=False, dtype=None):
    common = {"quant_method": method, "bits": bits, "group_size": group_size}
    if method == "gptq":
        return common | {"sym": symmetric, "desc_act": act_order}
    if method == "awq":
        return common | {"version": "gemm", "zero_point": True}
    weights = {"num_bits": bits, "type": "int", "symmetric": symmetric, "dynamic": False}
    weights |= {"strategy": "group", "group_size": group_size}
    if group_size == -1:
        weights |= {"strategy": "channel", "group_size": None}
    weights["actorder"] = "group" if act_order else None
    return {
        "quant_method": method,
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }


def write(model, folder, method, more_settings=None, **form):
    """Writes `folder / "packed"`, and the same weights as floats into `folder / "float"`."""
    settings = settings_for(method, **form) | (more_settings or {})
    model.save_pretrained(folder / "float")
    path = folder / "float/model.safetensors"
    floats = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(path).items()}
    packed = {}
    torch.manual_seed(0)
    for name, tensor in floats.items():
        layer = name.removesuffix(".weight")
        if layer.endswith(("_proj", ".w1", ".w2", ".w3")):
            matrix = coded(*tensor.shape, **form)
            tensor.copy_(matrix.floats())
            parts = PACKERS[method](matrix, settings).items()
            packed |= {f"{layer}.{part}": value.contiguous() for part, value in parts}
        else:
            packed[name] = tensor
    safetensors.torch.save_file(floats, path, {"format": "pt"})
    (folder / "packed").mkdir()
    safetensors.torch.save_file(packed, folder / "packed/model.safetensors", {"format": "pt"})
    config = json.loads((folder / "float/config.json").read_text())
    (folder / "packed/config.json").write_text(
        json.dumps(config | {"quantization_config": settings})
    )
    return folder / "packed", folder / "float"
