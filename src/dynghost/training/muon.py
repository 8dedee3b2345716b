"""Muon for the hidden layers and Adam for the rest, in one optimiser.

Muon (Keller Jordan et al., 2024) replaces each matrix's momentum by the nearest orthogonal one.
PyTorch's own takes no convolutions and works in bfloat16, which is slow on most CPUs.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Muon(torch.optim.AdamW):
    """Updates are scaled to the size of Adam's, so that one learning rate serves both."""

    def __init__(self, network: nn.Module, betas: tuple[float, float], weight_decay: float) -> None:
        hidden = [p for p in network.parameters() if p.ndim > 1 and min(p.flatten(1).shape) >= 16]
        rest = [p for p in network.parameters() if not any(p is other for other in hidden)]
        groups: list[dict[str, Any]] = [{"params": rest, "weight_decay": 0.0}, {"params": hidden}]
        super().__init__(groups, betas=betas, weight_decay=weight_decay, fused=True)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        group, alike = self.param_groups[1], defaultdict(list)
        with torch.no_grad():
            for weights in (w for w in group["params"] if w.grad is not None):
                if not (state := self.state[weights]):
                    state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weights)}
                alike[weights.shape].append(weights)
            # All of one shape at once, since a GPU spends its time on starting operations.
            for same in alike.values():
                gradients, momenta = (
                    [w.grad for w in same],
                    [self.state[w]["momentum"] for w in same],
                )
                torch._foreach_lerp_(momenta, gradients, 0.05)
                ahead = torch.stack(gradients).lerp_(torch.stack(momenta), 0.95)
                updates = _orthogonal(ahead.flatten(2))
                rate = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
                torch._foreach_mul_(same, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_sub_(
                    same, updates.reshape(ahead.shape).contiguous().unbind(), alpha=rate
                )
                for weights in same:
                    weights.grad = None  # Adam passes over these.
        super().step()
        return loss


def _orthogonal(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps that bring all singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x
