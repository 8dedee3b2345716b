"""From a user's options to a detector and a method."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from dynghost import detectors
from dynghost.detectors import Analog, Detector
from dynghost.errors import InputError, choose
from dynghost.files.access import PathLike
from dynghost.methods.base import Method
from dynghost.methods.catalogue import NETWORKS, SOLVERS, UNTRAINED, choose_solver
from dynghost.methods.models import Model
from dynghost.methods.networks.tied import TiedNetwork
from dynghost.methods.own import OwnMethod, is_own, method_name
from dynghost.methods.solvers.base import Options
from dynghost.options.definitions import MethodLike
from dynghost.patterns import Schedule


def analog_options(
    name: PathLike | Detector, noise_std: float | None, full_scale: float | None
) -> Detector:
    found = detectors.detector(name)
    options = {"noise_std": noise_std, "full_scale": full_scale}
    given = {option: value for option, value in options.items() if value is not None}
    if isinstance(found, Analog):
        return replace(found, snr=None, **given)
    if given:
        raise InputError(
            f"{' and '.join(given)} is only for the analog detector; "
            "leave it out, or use --detector analog"
        )
    return found


def choose_method(
    method: MethodLike | None, model: PathLike | Model | None, solving: dict[str, Any]
) -> tuple[dict[str, Any], Callable[[Schedule], Method], bool]:
    """The settings, what prepares the method, and whether it takes the patterns as shown.

    A tied network has learned them so, and a user's function expects them so. The other methods
    take the differences of pairs.
    """
    if isinstance(method, Model):
        raise InputError("method is a Model; give it as model=")
    if method is not None and is_own(method):
        if unused := [k for k, v in {"model": model, **solving}.items() if v is not None]:
            raise InputError(f"{method_name(method)} is your own method; leave out {unused[0]}")
        return {"method": method_name(method)}, partial(OwnMethod, method=method), True
    if method is not None:
        method = choose("method", str(method), {name: name for name in (*UNTRAINED, *NETWORKS)})
    if solving := {name: value for name, value in solving.items() if value is not None}:
        if method is None or method not in SOLVERS or model is not None:
            raise InputError(
                f"{next(iter(solving))} is for the solvers; "
                f"leave it out, or use --method {', '.join(SOLVERS)} and no --model"
            )
        return {"method": method, **solving}, choose_solver(method, Options(**solving)), False
    if model is None:
        if method is not None and method in UNTRAINED:
            return {"method": method}, UNTRAINED[method], False
        if method not in (None, "unrolled"):
            raise InputError(f"{method} needs --model FILE; make one with `dynghost train`")
        model = "general"
    name = "model" if isinstance(model, Model) else os.fspath(model)
    loaded = model if isinstance(model, Model) else Model.load(model)
    if method not in (None, loaded.method):
        raise InputError(f"{name}: is a {loaded.method} model, not {method}; leave out one of them")

    def prepare(schedule: Schedule) -> Method:
        try:
            return (loaded.network.prepare if loaded is model else loaded.network.become)(schedule)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    return (
        {"method": loaded.method, "model": name},
        prepare,
        isinstance(loaded.network, TiedNetwork),
    )
