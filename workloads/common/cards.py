"""What kind of card a device is."""

from __future__ import annotations

import torch

from runner import Skip


def is_nvidia(device: torch.device) -> bool:
    """A ROCm build of torch calls AMD's cards `cuda` too, and gives them capabilities."""
    return device.type == "cuda" and not torch.version.hip


def is_hopper(device: torch.device) -> bool:
    return is_nvidia(device) and torch.cuda.get_device_capability(device)[0] == 9


def describe_gpu(device: torch.device) -> str:
    card = torch.cuda.get_device_properties(device)
    return f"{card.name} sm_{card.major}{card.minor} {card.multi_processor_count}"


def refuse_rocm(what: str, device: torch.device) -> None:
    if device.type == "cuda" and not is_nvidia(device):
        raise Skip(f"{what} is written for NVIDIA's cards, and this torch is a ROCm build")


def cpu_has(dtype: torch.dtype) -> bool:
    """Whether this CPU multiplies the type itself, rather than after widening it."""
    if dtype == torch.bfloat16:
        return torch.cpu._is_avx512_bf16_supported()
    return dtype != torch.float16 or torch.cpu._is_amx_fp16_supported()
