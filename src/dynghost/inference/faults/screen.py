"""A glance at one frame, which spares a sound stream most of the search."""

import math
from typing import NamedTuple

import numpy as np

from dynghost.files.arrays import Array
from dynghost.inference.faults.frames import FrameModel, least_noise
from dynghost.inference.faults.spectra import middle

_OUTLIER = 7.0
"""In median held-out errors: 4.7 deviations, which a spike exceeds long before it is left out."""
_FURTHER = 1.3
"""Where a search has let a reading stand, one must stand out by this factor more."""
_RISE = 0.2
"""In `Glance.unexplained`. From frame to frame, chance gives about 1 / √M."""
_AS_LARGE = 0.75
"""Of the readings' spread. Chance and a moving scene change it by about so much."""
_OTHER_LIGHT = 2.0
"""A change in the readings' spread by this factor, to or from a blank frame, is the light's."""


class Glance(NamedTuple):
    """How well a frame's readings predict each other. The default is for one that can't be judged.

    Attributes:
        unexplained: The log of their held-out error over their spread. A slip raises it toward 0.
        outlier: The largest of those errors, over their median.
        spread: From the least reading to the greatest.
    """

    unexplained: float = math.nan
    outlier: float = 0.0
    spread: float = math.nan

    @property
    def blank(self) -> bool:
        """True if no more of the frame is explained than of noise, so that no slip could show."""
        return self.unexplained > -_RISE / 2

    def is_as(self, sound: "Glance") -> bool:
        """True if nothing has gone wrong since an earlier frame, which was `sound`."""
        if self.outlier > max(_OUTLIER, _FURTHER * sound.outlier):
            return False
        if self.blank and _OTHER_LIGHT * self.spread < sound.spread:
            return True  # A slip would have left the readings as large as they were.
        rise = min(_RISE, max(_RISE / 2, -sound.unexplained / 3))
        return self.unexplained < sound.unexplained + rise

    def upsets(self, sound: "Glance") -> bool:
        """True if one search may not be enough to find what has happened since.

        A fault may have hidden in the dark. And where a picture is gone, though its light is not,
        it can take several frames to show the slip.
        """
        if sound.blank:
            return self.spread > _OTHER_LIGHT * sound.spread
        gone = self.unexplained > -_RISE and not self.is_as(sound)
        return gone and self.spread > _AS_LARGE * sound.spread

    def toward(self, later: "Glance") -> "Glance":
        """What a sound frame looks like once a `later` one has passed: a scene may fade."""
        if later.blank and not self.blank:
            return self
        return self._replace(unexplained=(self.unexplained + later.unexplained) / 2)


def glance(model: FrameModel | None, row: Array, frame: int) -> Glance:
    """At the readings (M,) of that frame."""
    if (size := abs(row).max()) == 0:
        return Glance(0.0, 0.0, 0.0)
    if model is None or math.isnan(size):
        return Glance()
    values = differences = model.differences(rows := row[None] / size)
    if model.balanced:
        part = model.level.fit(values := model.sums(rows), least_noise(rows))[0]
    else:
        part = model.scene(values, np.array([frame]), least_noise(rows))
    errors = abs(part.times(values)) / np.sqrt(part.diagonal)
    return Glance(
        float(-np.log(part.diagonal * differences.var() + 1e-300).mean() / 2),
        float(errors.max()) / max(middle(errors).item(), 0.2),
        float(np.ptp(row)),
    )
