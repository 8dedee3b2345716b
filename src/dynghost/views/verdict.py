"""Whether to trust a result, in plain words."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dynghost.detectors import Analog, Detector
from dynghost.files.arrays import Array
from dynghost.pipeline.job import Job

_OVERSURE = 2.0
"""The misfit from which a method is surer than it should be."""
_NINE_IN_TEN = 1.645
_HEADLINES = {
    "passed": "The checks passed",
    "doubted": "Doubt this result",
    "unchecked": "This result is not checked",
}


class Verdict(NamedTuple):
    """Sentences for the top of a report.

    Attributes:
        mood: "passed", "doubted" or "unchecked".
        headline: The verdict in a few words.
        doubts: What to doubt.
        mended: The repairs.
        checked: What was checked, and how it came out.
        unchecked: What could not be.
    """

    mood: str
    headline: str
    doubts: list[str]
    mended: list[str]
    checked: list[str]
    unchecked: list[str]


def judge(job: Job, detector: Detector, found: Mapping[str, Array], truth: Array | None) -> Verdict:
    """`found` has some of the finished job's `frames` and their `std`, and every `misfit`."""
    doubts = [sentence(doubt) for doubt in job.doubts()]
    checked, unchecked = list[str](), list[str]()
    misfit = found.get("misfit", np.empty(0))
    misfit = misfit[np.isfinite(misfit)]
    if "misfit" not in found:
        unchecked.append(
            f"Whether the buckets hold a picture at all: {job.settings['method']} has no model of "
            "its error. The default method and gp have."
        )
    elif not len(misfit):
        unchecked.append("The fit: there were no buckets to spare for a test.")
    else:
        usual, poor = float(np.median(misfit)), int((misfit > _OVERSURE).sum())
        checked.append(
            f"Buckets that were left out as a test were predicted with {usual:.1f} times the "
            "expected error. Up to about 1 is good"
            + (f"; in {poor} of {len(misfit)} frames it was over 2." if poor > 1 else ".")
        )
        if usual > _OVERSURE:
            doubts.append(
                "Test buckets were missed by over twice the expected error, so something in the "
                "rig or the scene is not as the method assumes."
            )
        checked.append(
            "Signs of wrong patterns and of an unsuited model were looked for"
            + ("." if doubts else ", and none was found.")
        )
    faults = "a rig's faults, such as a late start, missed samples, lag, spikes, drift and hum"
    if job.mender and job.mender.model:
        checked.append(
            f"The buckets were searched for {faults}." + " Nothing was mended." * (not job.repairs)
        )
    else:
        unchecked.append(sentence(faults))
    if isinstance(detector, Analog) and detector.full_scale is None:
        unchecked.append("Saturation: --full-scale would tell where the detector clips.")
    else:
        checked.append("Saturated buckets were looked for, and any are left out.")
    if truth is not None:
        checked.append(_against_truth(found["frames"], found.get("std"), truth))
    mood = "doubted" if doubts else "passed" if len(misfit) else "unchecked"
    headline, mended = _HEADLINES[mood], [sentence(repair) for repair in job.repairs]
    if mended and mood == "passed":
        headline += f", after {len(mended)} repair{'s' * (len(mended) > 1)}"
    return Verdict(mood, headline, doubts, mended, checked, unchecked)


def sentence(words: object) -> str:
    """With a full stop, and a capital unless it begins with a file's name.

    >>> sentence("up to 5% are lost"), sentence("run.csv: is cut off")
    ('Up to 5% are lost.', 'run.csv: is cut off.')
    """
    text = str(words).rstrip(".")
    return f"{text[:1].upper() if text.split(' ')[0].isalpha() else text[:1]}{text[1:]}."


def _against_truth(frames: Array, std: Array | None, truth: Array) -> str:
    errors = np.abs(frames - truth)
    rms = np.sqrt(np.mean(errors.astype(float) ** 2))
    words = f"Against the true scene, the error is {rms:.2g} (RMS)"
    if std is None:
        return f"{words}."
    within = np.mean(errors <= _NINE_IN_TEN * std)
    return f"{words}, and {within:.0%} of pixels lie within 1.6σ. The aim is 90%."
