"""Where a network runs: the one choice of a device, and what each kind of device can do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dynghost.errors import InputError, choose

CPU = torch.device("cpu")
WITHOUT_FLOAT64 = {"mps"}
_KINDS = {kind: kind for kind in ("auto", "cpu", "cuda", "mps")}
_TITLES = {"cuda": "CUDA", "mps": "mps"}


def choose_device(name: str = "auto", index: int | None = None, test: bool = True) -> torch.device:
    """The device that a `--device` option names, once it has shown that it can compute.

    Args:
        name: "cpu"; "cuda", or "cuda:N" for another GPU than the first; "mps", the GPU of an
            Apple computer; or "auto", which is CUDA if that works and else the CPU. "auto" never
            takes mps, which is untested.
        index: For one of several processes, its number on this machine. Each gets its own GPU.
        test: False only checks that the GPU is there, and so takes none of its memory.

    Raises:
        InputError: If the device can't be used.

    Example:
        >>> choose_device("CPU")
        device(type='cpu')
    """
    numbered = re.fullmatch(r"cuda:(\d{1,2})", str(name).strip().lower())
    wanted, first = ("cuda", int(numbered[1])) if numbered else (choose("device", name, _KINDS), 0)
    if wanted == "cpu":
        return CPU
    # `device_count` alone would also count a GPU whose driver is too old for this PyTorch.
    if wanted == "mps":
        kind, found = "mps", int(torch.backends.mps.is_available())
    else:
        kind, found = "cuda", torch.cuda.device_count() if torch.cuda.is_available() else 0
    if 0 < found <= (number := first + (index or 0)):
        raise InputError(
            f"{number + 1} {_TITLES[kind]} devices are needed, but PyTorch finds {found}; "
            "ask for fewer, or use --device cpu"
        )
    fault = "PyTorch finds none" if not found else test and _fault_of(torch.device(kind, number))
    if not fault:
        return torch.device(kind, number)
    # One of several processes that went to the CPU alone would leave the others waiting.
    if wanted == "auto" and (index is None or not found):
        return CPU
    raise InputError(
        f"no {_TITLES[kind]} device can be used ({fault}); check the driver and that this "
        "PyTorch was built for it, or use --device cpu"
    )


@contextmanager
def one_core() -> Iterator[None]:
    """Within, PyTorch shares out no operation of this thread. Small ones are then the quicker."""
    threads = torch.get_num_threads()
    if threads > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)


def has_bfloat16(device: torch.device) -> bool:
    """Whether to train in bfloat16: only on a GPU that has it in hardware.

    NVIDIA's have it from compute capability 8 on. PyTorch emulates it on older ones, slowly.
    """
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)


def float64_device(device: torch.device) -> torch.device:
    """Where the float64 parts of a computation on `device` go: there, or else to the CPU."""
    return CPU if device.type in WITHOUT_FLOAT64 else device


def move_network(network: torch.nn.Module, device: torch.device) -> None:
    """As `network.to(device)`, but its float64 buffers go to `float64_device(device)`."""
    exact = [
        (module, name, buffer)
        for module in network.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.dtype == torch.float64
    ]
    for module, name, _ in exact:
        setattr(module, name, None)
    network.to(device)
    for module, name, buffer in exact:
        setattr(module, name, buffer.to(float64_device(device)))


def _fault_of(device: torch.device) -> str:
    """Why a GPU fails at one sum, as it does if it is taken, full or too old. Empty if it works."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return ""
