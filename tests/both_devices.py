"""What a reconstruction gives, gathered so that two devices can be compared."""

from contextlib import contextmanager

import numpy as np
import torch

import dynghost

DENSE = "random:count=30,size=12x16"


def measured(spec, options, **simulation):
    """Buckets of moving shapes, with two channels if the reconstruction's `options` ask."""
    buckets = dynghost.simulate("shapes", spec, **{"frames": 2, "snr": 35} | simulation).buckets
    return np.stack([buckets, buckets[::-1]], -1) if "channels" in options else buckets


@contextmanager
def rounding_program():
    """One that has asked CUDA for TF32 and for autocast, and must find both as it left them."""
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
        assert torch.is_autocast_enabled("cuda")
        assert torch.backends.cuda.matmul.allow_tf32
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.set_autocast_enabled("cuda", False)


def outcome(result, prefix=""):
    """Its arrays by name, and the kinds of its doubts and repairs."""
    found = {name: getattr(result, name) for name in ("frames", "std", "misfit")}
    found |= {"doubts": result.doubts, "repairs": [repair.kind for repair in result.repairs]}
    return {prefix + name: part for name, part in found.items() if part is not None}


def whole_and_pushed(camera, buckets, pushes=1):
    """The `outcome` of the whole recording, and of the last of that many frames pushed."""
    found = outcome(camera(buckets))
    pushed = [camera.push(row) for row in buckets[:pushes]]
    return found | (outcome(pushed[-1], "pushed ") if pushed else {})


def assert_alike(found, expected, slack=1):
    """To 0.5%, times the `slack`. A failure gives every array's largest error in those units."""
    assert found.keys() == expected.keys()
    arrays = {name: part for name, part in expected.items() if not isinstance(part, list)}
    excess = {}
    for name, theirs in arrays.items():
        np.testing.assert_array_equal(np.isfinite(found[name]), known := np.isfinite(theirs), name)
        ours, theirs = np.asarray(found[name])[known], np.asarray(theirs)[known]
        # The network's map of errors is kept in half precision.
        allowed = 5e-3 * abs(theirs) + 1e-3 * abs(theirs).max(initial=1e-30)
        excess[name] = float((abs(ours - theirs) / allowed).max(initial=0))
    assert max(excess.values()) <= slack, ", ".join(f"{k} {v:.2g}" for k, v in excess.items())
    for name in expected.keys() - arrays.keys():
        assert found[name] == expected[name], name
