"""Held-out checks of several sequences, which go through the network together."""

from collections.abc import Sequence

from torch import Tensor

from dynghost.methods.unrolled.held_out import HeldOut, excerpt
from dynghost.methods.unrolled.run import Run
from dynghost.model.doubts import Doubt


class SharedChecks:
    """`HeldOut.misfit` and `HeldOut.doubts` of each run, worked out when first asked for.

    Doubts are those of an `excerpt`, and where that is the whole, one pass gives both. Only what
    is found is kept, since a run holds as much as its frames do.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = [run.lean() for run in runs]
        self._misfits, self._doubts = dict[int, Tensor](), dict[int, list[Doubt]]()

    def misfit(self, number: int) -> Tensor:
        if number not in self._misfits:
            self._judge(self._ahead(number), True)
        return self._misfits[number]

    def doubts(self, number: int) -> list[Doubt]:
        if number not in self._doubts:
            self._judge(self._ahead(number), False)
        return self._doubts[number]

    def _ahead(self, number: int) -> range:
        """Those that will be asked for next. Of stills, often only a few are."""
        sampled = len(self._runs[number].posterior.data) == 1 and number - 1 not in self._misfits
        return range(number, number + 1 if sampled else len(self._runs))

    def _judge(self, numbers: range, whole: bool) -> None:
        known = self._misfits if whole else self._doubts
        runs = {k: self._runs[k].lean() for k in numbers if k not in known}
        parts = {k: excerpt(run) for k, run in runs.items()}
        judges = {k: HeldOut(runs[k] if whole else parts[k]) for k in runs}
        Run.together([judge.rest for judge in judges.values()])
        for k, judge in judges.items():
            if whole or parts[k] is runs[k]:
                self._misfits[k] = judge.misfit()
            if not whole or parts[k] is runs[k]:
                self._doubts[k] = judge.doubts()
