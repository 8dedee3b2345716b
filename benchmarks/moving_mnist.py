"""The paper's benchmark at its full 500 sequences, where `dynghost bench` takes fewer."""

from common import parser, run

import dynghost
from dynghost.studies.protocol import Protocol, Setting
from dynghost.studies.scoring import score

CONDITIONS = {
    "30 dB": ({"snr": 30}, ".014 / .830"),
    "20 dB": ({"snr": 20}, ".073 / .645"),
    "10 dB": ({"snr": 10}, ".182 / .405"),
    "Half the buckets lost, 100 sequences": ({"lost": 0.5, "sequences": 100}, "– / .308"),
    "SNSPD, 100 photons": ({"detector": "snspd", "photons": 100}, ".0195 / .838"),
    "SPAD, 100 photons": ({"detector": "spad", "photons": 100}, ".0243 / .815"),
    "SiPM, 100 photons": ({"detector": "sipm", "photons": 100}, ".089 / .730"),
}


def measured(options, conditions, finish=lambda frames: frames, **chosen):
    protocol, setting = Protocol(options.data), Setting(split=options.split, **conditions)
    schedule = protocol.measure(setting).schedule
    camera = dynghost.Reconstructor(schedule, detector=setting.detector, **chosen)
    found = score(lambda b: finish(camera(b).frames), protocol, setting, "method" in chosen)
    return [
        f"{found[n]:.{d}f} ± {found[f'{n}_interval']:.{d}f}" for n, d in (("mse", 5), ("ssim", 3))
    ]


def stretched(options):
    def stretch(frames):
        frames = frames - frames.min((-2, -1), keepdims=True)
        return frames / frames.max((-2, -1), keepdims=True)

    yield "Stretched to [0, 1]", "MSE", "SSIM", "The paper"
    for method, theirs in (("dgi", ".180 / .058"), ("pinv", ".081 / .078")):
        yield method, *measured(options, {}, stretch, method=method), theirs


def noise(options):
    yield options.model, "MSE", "SSIM", "The paper"
    for name, (conditions, theirs) in CONDITIONS.items():
        yield name, *measured(options, conditions, model=options.model), theirs


if __name__ == "__main__":
    PARTS = {"stretched": stretched, "noise": noise}
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--model", default="digits")
    arguments.add_argument("--split", default="test", help="validation, for tuning")
    run(PARTS, arguments.parse_args())
