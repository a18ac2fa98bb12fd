"""Choosing where tensors live."""

import re

import torch

from ntsc._settings import warn


def resolve_device(device: str | torch.device) -> torch.device:
    """Turn ``"auto"`` into CUDA where torch can use it, and check any other choice."""
    if device == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if obstacle := _obstacle(torch.device("cuda")):
            warn(f"The CPU is used, since {obstacle}")
            return torch.device("cpu")
        return torch.device("cuda")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"Unknown device {device!r}. Valid: 'auto', 'cpu', 'cuda', 'cuda:<index>'.")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={str(device)!r} is not available to torch on this machine. Use device='auto'.")
    if chosen.type == "cuda" and (obstacle := _obstacle(chosen)):
        raise ValueError(f"device={str(device)!r} cannot be used, since {obstacle}")
    return chosen


def _obstacle(card: torch.device) -> str | None:
    """Why torch could not compute on a card that it sees."""
    try:
        major, minor = torch.cuda.get_device_capability(card)
    except RuntimeError as error:
        return f"CUDA does not start ({error})."
    built = [found for name in torch.cuda.get_arch_list() if (found := re.fullmatch(r"(\w+)_(\d+)(\d)(\D?)", name))]
    # A build for AMD cards names its targets otherwise.
    if not built or any(_runs_on(target, major, minor) for target in built):
        return None
    return (
        f"this build of torch has no kernels for the GPU (sm_{major}{minor}), only for"
        f" {', '.join(target[0] for target in built)}. Install a build that has, or pass device='cpu'."
    )


def _runs_on(target: re.Match[str], major: int, minor: int) -> bool:
    """Machine code (sm) runs on later cards of its generation, PTX (compute) on any later card, and "a" on one."""
    kind, built_major, built_minor, suffix = target.groups()
    built = (int(built_major), int(built_minor))
    if suffix == "a":
        return built == (major, minor)
    return built <= (major, minor) and (built[0] == major or (kind == "compute" and not suffix))
