"""A rig's faults are found and mended, and a recording without any is left alone.

The faults are made here, with SciPy's filter and NumPy's indexing, and not by `simulate`.
"""

import json
import pickle
from functools import cache

import h5py
import numpy as np
import pytest
from scipy.linalg import hadamard
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter, max_len_seq

import dynghost
from dynghost.detectors.lag import Lag
from dynghost.inference.faults.slips import _cheapest_path
from dynghost.inference.faults.spectra import CoarseModes
from dynghost.pipeline.live_mending import LiveMender
from dynghost.recordings import Fault
from dynghost.views.live.lines import SyncedLineParser

PAIRS, SPECKLE = "hadamard:size=32,count=300,pairs=true", "speckle:size=32,count=300"
SETS = "hadamard:size=32,count=150,order=video,sets=4,pairs=true"
SIGNED = "hadamard:size=32,count=300"
SPOT = np.exp(-np.square(np.indices((32, 32)) - 15.5).sum(0) / 50)


@cache
def rig(spec, frames=6):
    made = dynghost.simulate("mixed", spec, snr=66, frames=frames, speed=0.2, seed=4)
    camera = dynghost.Reconstructor(spec, "gp")
    return made, camera, error(camera(made.buckets), made)


def error(result, made):
    return np.square(result.frames - made.truth).mean()


def kinds(result):
    return {repair.kind for repair in result.repairs}


def put(stream, places, values):
    stream = stream.copy()
    stream[places] = values
    return stream


def times(stream):
    return np.arange(len(stream))


FAULTS = {
    Fault.START: lambda b, m: b[2:],
    Fault.MISSED: lambda b, m: np.delete(b, 2 * m + 101),
    Fault.EXTRA: lambda b, m: np.insert(b, 4 * m + 60, b[4 * m + 60]),
    Fault.LAG: lambda b, m: lfilter([0.75], [1, -0.25], b),
    Fault.SPIKES: lambda b, m: put(b, [50, m + 7, 3 * m + 200], [-9999, 2 * b.mean(), 0]),
    Fault.DEAD: lambda b, m: put(b, slice(41, None, m), 0),
    Fault.DRIFT: lambda b, m: b * (1 + 0.015 * np.sin(2 * np.pi * times(b) / m / 1.7)),
    Fault.HUM: lambda b, m: b + 0.01 * b.mean() * np.sin(times(b) / 3.1),
}


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
@pytest.mark.parametrize("kind", FAULTS, ids=lambda kind: kind.name)
def test_each_fault_is_named_and_mended(spec, kind):
    made, camera, plain = rig(spec)
    stream = FAULTS[kind](made.buckets.ravel(), camera.schedule.count)
    given = stream.copy()
    result = camera(stream)
    assert kinds(result) == {kind}
    assert error(result, made) < 1.3 * plain
    assert not result.doubts
    assert np.array_equal(stream, given)


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
def test_all_faults_together(spec):
    made, camera, plain = rig(spec)
    stream = made.buckets.ravel()
    order = "DRIFT", "HUM", "LAG", "SPIKES", "DEAD", "EXTRA", "MISSED", "START"
    for name in order:
        stream = FAULTS[Fault[name]](stream, camera.schedule.count)
    result = camera(stream)
    assert kinds(result) == set(FAULTS)
    assert error(result, made) < 2 * plain
    assert "can't be trusted" in result.doubts[0]
    (slip,) = (repair for repair in result.repairs if repair.kind is Fault.MISSED)
    assert slip.frames == range(2, 3)
    raw = dynghost.reconstruct(stream, spec, "gp", as_recorded=True)
    assert not raw.repairs
    assert error(raw, made) > 10 * plain


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE, SIGNED, "cosine:size=32,count=300,pairs=true"])
@pytest.mark.parametrize("start", [2, 7, 177])
def test_a_single_frame_may_start_anywhere(spec, start):
    made, camera, plain = rig(spec, 1)
    result = camera(np.roll(made.buckets[0], -start))
    assert [(r.kind, r.detail) for r in result.repairs] == [(Fault.START, str(start))]
    assert error(result, made) == pytest.approx(plain, rel=0.01)


def test_a_trace_may_start_in_any_set():
    made, camera, _ = rig(SETS)
    result = camera(made.buckets.ravel()[2 * 300 + 4 :])
    assert [r.detail for r in result.repairs] == ["604"]
    assert np.square(result.frames - made.truth[2:]).mean() < 1.5 * rig(SETS)[2]


def test_a_camera_frame_that_is_missing_slips_each_frame():
    made, _, plain = rig(SPECKLE)
    patterns = np.concatenate([np.delete(made.patterns, 180, 0), made.patterns[:1, ::-1]])
    result = dynghost.reconstruct(made.buckets, patterns, "gp")
    assert Fault.EXTRA in kinds(result)
    assert error(result, made) < 1.3 * plain


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
@pytest.mark.parametrize("filter", [([0.7], [1, -0.3]), ([0.7, 0.3], [1])])
def test_a_lag_that_is_told_is_undone_in_either_form(spec, filter):
    made, _, plain = rig(spec)
    result = dynghost.reconstruct(lfilter(*filter, made.buckets.ravel()), spec, "gp", lag=0.3)
    assert [r.detail for r in result.repairs] == ["30.0%"]
    assert error(result, made) < 1.3 * plain


def test_a_lag_that_reaches_only_the_next_bucket_is_told_from_an_rc_filters():
    made = dynghost.simulate("shapes", spec := "hadamard:size=32,pairs=true", snr=66, frames=1)
    for taps in ([0.75], [1, -0.25]), ([0.75, 0.25], [1]):
        job = rig(spec, 1)[1].job(lfilter(*taps, made.buckets))
        assert float(job.repairs[0].detail.rstrip("%")) == pytest.approx(25, abs=0.5)


def test_what_is_told_serves_any_method_and_is_doubted_if_wrong():
    made, *_ = rig(SPECKLE, 1)
    late = np.roll(made.buckets[0], -7)
    right, told = (
        dynghost.reconstruct(buckets, SPECKLE, "pinv", **more).frames
        for buckets, more in ((made.buckets[0], {}), (late, {"start": 7}))
    )
    assert np.allclose(right, told, atol=1e-5)
    assert "starts at pattern 7" in dynghost.reconstruct(late, SPECKLE, "gp", start=3).doubts[0]
    assert "--gain" in dynghost.reconstruct(-made.buckets, SPECKLE, "gp", gain=1).doubts[0]
    for wrong in ({"start": 300}, {"start": -1}, {"lag": 1.0}):
        with pytest.raises(dynghost.InputError, match=next(iter(wrong))):
            dynghost.reconstruct(late, SPECKLE, "gp", **wrong)


@pytest.mark.parametrize("order", ["natural", "sequency", "cake"])
def test_an_order_is_taken_unless_another_was_asked_for(order):
    made, _, plain = rig(f"{PAIRS},order={order}", 1)
    result = rig(PAIRS)[1](made.buckets)
    assert [(r.kind, r.detail) for r in result.repairs] == [(Fault.ORDER, order)]
    assert error(result, made) == pytest.approx(plain)
    asked = dynghost.reconstruct(made.buckets, f"{PAIRS},order=zigzag", "gp")
    assert not asked.repairs
    assert f"order={order}" in asked.doubts[0]


def test_the_order_of_a_large_set_is_told_from_its_head(monkeypatch):
    monkeypatch.setattr("dynghost.pipeline.mending._HEAD", 150)
    made, _, plain = rig(f"{PAIRS},order=natural", 1)
    result = dynghost.reconstruct(np.roll(made.buckets, -20), PAIRS, "gp")
    assert kinds(result) == {Fault.ORDER, Fault.START}
    assert error(result, made) == pytest.approx(plain)


def test_the_bound_on_slips_changes_no_repair(monkeypatch):
    """Slips near either end gain the least, and repeated readings cost the least."""
    made, camera, _ = rig(SPECKLE, 2)
    rng, stream, traces = np.random.default_rng(0), made.buckets.ravel(), []
    for place in (1, 3, 8, 20, 300, -20, -8, -4, -2):
        noisy = stream + rng.normal(0, 0.2 * stream.std(), len(stream))
        traces += [noisy, np.insert(noisy, place, noisy[place])[:-1]]
        traces.append(np.append(np.delete(noisy, place), noisy[0]))
    quick = [camera.job(trace).repairs for trace in traces]
    assert 5 < sum(map(bool, quick)) < 18
    monkeypatch.setattr("dynghost.inference.faults.alignment.cannot_slip", lambda *_: False)
    assert [camera.job(trace).repairs for trace in traces] == quick


def test_complements_first_and_patterns_flattened_the_other_way():
    made, camera, plain = rig(PAIRS)
    result = camera(made.buckets.reshape(-1, 2)[:, ::-1].ravel())
    assert kinds(result) == {Fault.COMPLEMENTS}
    assert error(result, made) == pytest.approx(plain)
    made, _, plain = rig("speckle:size=24x40,count=300", 2)
    flat = made.patterns.transpose(0, 2, 1).reshape(300, -1)
    result = dynghost.reconstruct(made.buckets, flat, "gp", shape="24x40")
    assert kinds(result) == {Fault.PIXEL_ORDER}
    assert error(result, made) == pytest.approx(plain)
    asked = dynghost.reconstruct(made.buckets, flat, "gp", shape="24x40", pixel_order="row")
    assert "--pixel-order column" in asked.doubts[0]


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE, "hadamard:size=32,order=natural", SETS])
def test_points_stripes_and_flashes_are_no_faults(spec):
    point, stripes = np.zeros((2, 6, 32, 32))
    point[range(6), range(3, 9), 20], stripes[..., ::2] = 1, 1
    flash = rig(PAIRS)[0].truth / 5
    flash[3] += 0.8 * stripes[3]
    camera = dynghost.Reconstructor(spec, "gp")
    for scene in (point, stripes, flash):
        for snr in (20, 60, None):
            job = camera.job(dynghost.simulate(scene, spec, snr=snr, lost=0.02).buckets)
            assert not job.repairs
            assert not job.warnings


@pytest.mark.parametrize("box", [np.s_[4:8, 6:11], np.s_[9:13, 9:14], np.s_[6:7, 3:7]])
def test_a_cyclic_matrix_fits_any_start_and_keeps_its_own(box):
    row = max_len_seq(8)[0]
    patterns = np.stack([np.roll(row, k).reshape(15, 17) for k in range(255)]) * 1.0
    scene = put(np.zeros((15, 17)), box, 1)
    buckets = (patterns * scene).sum((1, 2)) + np.random.default_rng(0).normal(0, 0.03, 255)
    for start in (None, 0):
        job = dynghost.Reconstructor(patterns, "gp", start=start).job(buckets)
        assert not job.repairs
        assert not job.warnings


def test_squares_under_a_sliding_speckle_are_no_hum():
    rng = np.random.default_rng(0)
    mask = np.square(gaussian_filter(rng.normal(size=(2, 32, 332)), (0, 1, 1))).sum(0)
    patterns = np.stack([mask[:, k : k + 32] for k in range(300)])
    light = (patterns * ((np.indices((32, 32)) // 4).sum(0) % 2)).sum((1, 2))
    buckets = light + rng.normal(0, 0.003 * light.mean(), (4, 300))
    assert not dynghost.Reconstructor(patterns, "gp").job(buckets).repairs


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
@pytest.mark.parametrize("frames", [2, 6])
def test_a_spot_that_pulses_is_no_drift(spec, frames):
    scene = 0.5 + 0.15 * SPOT * (1 + np.sin(1.5 * np.arange(frames)))[:, None, None]
    made = dynghost.simulate(scene, spec, snr=60, timing="sequential")
    assert not rig(spec)[1].job(made.buckets).repairs


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
def test_an_inverted_detector_is_turned_round_unless_a_gain_was_given(spec):
    made, camera, plain = rig(spec, 1)
    result = camera(-made.buckets)
    assert kinds(result) == {Fault.INVERTED}
    assert not result.doubts
    assert error(result, made) == pytest.approx(plain, rel=0.01)
    told = dynghost.reconstruct(-made.buckets, spec, "gp", gain=1)
    assert told.frames.mean() < 0
    assert "sign of --gain" in told.doubts[0]


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
def test_an_offset_or_a_difference_keeps_its_sign(spec):
    made, camera, _ = rig(spec, 1)
    offset = [made.buckets - 1.2 * made.buckets.mean()] * (spec == SPECKLE)
    difference = (made.patterns * (SPOT - 0.4)).sum((1, 2))
    for buckets in (difference, *offset):
        job = camera.job(buckets)
        assert not job.repairs
        assert all(word in job.warnings[0] for word in ("inverted", "offset", "--gain -1"))


@pytest.mark.parametrize("spec", [PAIRS, "random:size=32,count=300"])
def test_any_offset_is_no_inversion_where_the_patterns_totals_differ(spec):
    made, camera, _ = rig(spec, 1)
    assert not camera.job(made.buckets - 3 * made.buckets.mean()).repairs
    assert camera(3 * made.buckets.mean() - made.buckets).frames.mean() > 0


@pytest.mark.parametrize("value", [np.nan, 0, -9999])
def test_a_lost_all_on_bucket_is_made_up_or_doubted(value):
    for spec in (PAIRS, "fourier:size=32,count=400"):
        made, camera, plain = rig(spec, 1)
        result = camera(put(made.buckets[0], 0, value))
        assert error(result, made) < 1.1 * plain
    made, camera, _ = rig(SIGNED, 1)
    result = camera(put(made.buckets[0], 0, value))
    assert "unknown amount" in result.doubts[0]
    assert np.isinf(result.std).all()


def test_both_of_a_pair_may_be_wrong_and_hide_no_other_spike():
    made, camera, plain = rig(PAIRS, 1)
    level = made.buckets.mean()
    result = camera(put(made.buckets[0], [200, 201, 77], [3 * level, 0, 1.6 * level]))
    assert error(result, made) < 1.3 * plain


def test_a_reference_camera_that_is_out_of_focus_is_named():
    slits = (abs(abs(np.indices((32, 32))[1] - 15.5) - 4) < 1.6) * (SPOT > 0.1)
    made = dynghost.simulate(slits, f"{SPECKLE},grain=3", snr=50)
    (doubt,) = dynghost.reconstruct(made.buckets, gaussian_filter(made.patterns, (0, 1, 1))).doubts
    assert "focus" in doubt
    assert "--method gp" not in doubt


def test_saturation_is_named_and_is_no_dead_pattern():
    made, camera = dynghost.simulate(np.stack([SPOT] * 3), PAIRS, snr=60), rig(PAIRS)[1]
    result = camera(made.buckets.clip(max=0.7 * made.buckets.max()))
    assert kinds(result) == {Fault.SATURATED}
    assert "--full-scale" in result.doubts[0]
    assert error(result, made) < 2 * error(camera(made.buckets), made)


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
@pytest.mark.parametrize(("start", "ring_buffer"), [(2, False), (131, False), (244, True)])
def test_all_faults_in_one_frame(spec, start, ring_buffer):
    made, camera, plain = rig(spec, 1)
    stream = made.buckets[0] if ring_buffer else np.roll(made.buckets[0], -start)
    for fault in (Fault.DRIFT, Fault.HUM, Fault.LAG):
        stream = FAULTS[fault](stream, len(stream))
    stream = put(np.roll(stream, -start * ring_buffer), [30, 222], [-9999, 2 * stream.mean()])
    result = camera(np.insert(np.delete(stream, 90), 170, stream[170]))
    assert error(result, made) < 2 * plain
    assert "can't be trusted" in result.doubts[0]


@pytest.mark.parametrize(("spec", "missed"), [(SIGNED, [30]), (SIGNED, [150]), (PAIRS, [140, 141])])
def test_a_whole_pattern_that_is_missed_shows_in_the_picture(spec, missed):
    made, camera = dynghost.simulate("shapes", spec, snr=66, frames=1), rig(spec, 1)[1]
    plain = error(camera(made.buckets), made)
    result = camera(np.append(np.delete(made.buckets[0], missed), [np.nan] * len(missed)))
    assert kinds(result) == {Fault.MISSED}
    assert error(result, made) < 1.3 * plain


def with_shot_noise(made, photons, seed):
    scale = photons / made.buckets.mean()
    return np.random.default_rng(seed).poisson(scale * made.buckets.clip(0).ravel()) / scale


@pytest.mark.parametrize("seed", range(4))
def test_a_missed_sample_is_found_under_shot_noise(seed):
    spec = "hadamard:size=32,pairs=true"
    made = dynghost.simulate(np.stack([0.5 + 0.1 * np.roll(SPOT, 5 + seed, 0)] * 3), spec)
    stream, camera = with_shot_noise(made, 2000, seed), rig(spec, 1)[1]
    result = camera(np.delete(stream, 2048 + 900))
    assert kinds(result) == {Fault.MISSED}
    assert error(result, made) < 1.3 * error(camera(stream), made)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (Fault.START, lambda b: np.roll(b, -225)),
        (Fault.LAG, lambda b: lfilter([0.75], [1, -0.25], b)),
    ],
)
def test_the_all_on_pair_shows_faults_that_shot_noise_hides_elsewhere(kind, fault):
    made = dynghost.simulate(np.stack([0.5 + 0.05 * np.roll(SPOT, 5, 0)] * 4), PAIRS)
    assert kinds(rig(PAIRS)[1].job(fault(with_shot_noise(made, 3000, 0)))) == {kind}


def test_a_capture_of_fixed_length_ends_on_the_next_all_on_bucket_after_a_miss():
    made, camera, _ = rig(PAIRS, 1)
    stream = with_shot_noise(made, 30000, 0)
    assert kinds(camera.job(np.append(np.delete(stream, 400), stream[0]))) == {Fault.MISSED}


def test_a_slip_that_noise_may_hide_is_doubted():
    made, camera, _ = rig(PAIRS, 1)
    noisy, clean = camera(with_shot_noise(made, 200, 0)[:-1]), camera(made.buckets[0, :-1])
    assert not noisy.repairs
    assert any("one bucket short" in doubt for doubt in noisy.doubts)
    assert not any("one bucket short" in doubt for doubt in clean.doubts)


@pytest.mark.parametrize(("width", "lost"), [(2, 0), (4, 0.1)])
def test_a_field_of_both_signs_keeps_its_start(width, lost):
    camera = dynghost.Reconstructor("hadamard:size=32,order=natural", "gp")
    carrier = (-1.0) ** (np.arange(32) // width)[:, None]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        field = carrier * (np.roll(SPOT, -5, 1) - 0.3 * np.roll(SPOT, 7 + seed, 1)) + 0.3 * SPOT
        buckets = hadamard(1024) @ field.ravel() + rng.normal(0, 0.1, 1024)
        buckets[1:][rng.random(1023) < lost] = np.nan
        assert Fault.START not in kinds(camera.job(buckets))


@pytest.mark.parametrize("cut", [{}, {"trigger": "clock"}, {"samples_per_pattern": 4}])
def test_a_sync_pulse_gives_the_start(cut, tmp_path):
    made, *_ = rig(SPECKLE)
    each = 4 if cut else 1
    samples = np.arange(made.buckets.size * each)
    columns = {"volts": made.buckets.repeat(each), "cycle": 3.3 * (samples % (300 * each) < 2)}
    columns |= {"clock": samples % each < 1} if "trigger" in cut else {}
    table = np.column_stack([*columns.values()])[100 * each + each // 2 :]
    np.savetxt(file := tmp_path / "scope.csv", table, "%.8g", ",", header=",".join(columns))
    result = dynghost.reconstruct(file, SPECKLE, "pinv", sync="cycle", **cut)
    assert [r.detail for r in result.repairs] == ["101" if cut else "100"]
    plain = dynghost.reconstruct(made.buckets, SPECKLE, "pinv").frames
    assert np.allclose(result.frames[1:], plain[1:], atol=1e-3)


def test_live_lines_follow_the_sync_pulse():
    places = np.delete(np.arange(7, 16 * 4), 30)
    text = "volts,cycle\n" + "".join(f"{place},{5 * (place % 16 == 0)}\n" for place in places)
    rows = SyncedLineParser("rig", 16, False, "Cycle", 16).feed(text.encode())
    assert np.isnan(rows[0, :7]).all()
    assert rows[1:, 0].tolist() == [16, 32, 48]
    with pytest.raises(dynghost.InputError, match="no sync pulse"):
        SyncedLineParser("rig", 16, False, 2, 16).feed(b"1,0\n" * 60)


def test_a_recording_keeps_what_a_long_cycle_has_too_many(tmp_path):
    places = np.insert(np.arange(16 * 3), 20, 20)
    text = "".join(f"{100 + k},{5 * (place % 16 == 0)}\n" for k, place in enumerate(places))
    (source := tmp_path / "rig.txt").write_text(text)
    how = {"sync": 2, "method": "dgi", "port": 0, "seconds": 0.5, "record": tmp_path / "r.h5"}
    dynghost.live(source, "random:size=4,count=16", **how)
    assert dynghost.Recording.load(how["record"]).buckets[:, 0].tolist() == [100, 116, 133]
    with h5py.File(how["record"]) as file:
        assert file["surplus"][()].tolist() == [[32, 132]]


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
def test_push_sees_a_fault_at_once_in_a_stream_that_was_sound(spec):
    made, camera, _ = rig(spec, 12)
    count, stream = camera.schedule.count, np.tile(made.buckets.ravel(), 2)
    for kind, faulty in {
        Fault.MISSED: np.delete(stream, 10 * count + 200),
        Fault.SPIKES: put(stream, 10 * count + 200, 1.5 * stream.mean()),
    }.items():
        camera.reset()
        results = [camera.push(row) for row in faulty[: 11 * count].reshape(11, count)]
        assert [kinds(result) for result in results] == [set()] * 10 + [{kind}]


def test_push_hardly_searches_the_dark_and_sees_a_slip_there_once_light_returns(monkeypatch):
    made, camera, _ = rig(SPECKLE, 12)
    count, lit = camera.schedule.count, made.buckets.ravel()
    dark = np.random.default_rng(0).normal(0, 1e-3 * lit.mean(), 18 * count - 5)
    search, searched = LiveMender._searched, []
    monkeypatch.setattr(LiveMender, "_searched", lambda m: searched.append(m.pushed) or search(m))
    camera.reset()
    rows = np.concatenate([lit, dark, lit])[: 34 * count].reshape(34, count)
    results = [camera.push(row) for row in rows]
    assert [number for number in searched if 12 < number < 30] == [16]
    assert Fault.START in kinds(results[-1])
    expected = dynghost.reconstruct(made.buckets[:3], SPECKLE, method="gp").frames[-1]
    errors = [np.square(frame - made.truth[3]).mean() for frame in (results[-1].frames, expected)]
    assert errors[0] < 1.3 * errors[1]


@pytest.mark.parametrize("place", [40, 90, 120])
def test_push_looks_again_when_one_search_misses_a_slip_in_noise(place):
    spec = "speckle:size=48,count=188,grain=3"
    stream = dynghost.simulate("shapes", spec, frames=23, snr=25, seed=3).buckets.ravel()
    camera = dynghost.Reconstructor(spec, "gp")
    for row in np.delete(stream, 17 * 188 + place)[: 22 * 188].reshape(22, 188):
        camera.push(row)
    assert [repair.kind for repair in camera.repairs] == [Fault.MISSED]


def test_push_has_the_doubts_of_a_recording():
    made, camera, _ = rig(SPECKLE)
    late = made.buckets.ravel()[7:-293].reshape(5, 300)
    for options, rows, words in (
        ({"gain": 1}, -made.buckets, "sign of --gain"),
        ({"start": 3}, late, "starts at pattern 7"),
    ):
        told = dynghost.Reconstructor(SPECKLE, "gp", **options)
        assert all(words in told.push(row).doubts[0] for row in rows)
    camera.reset()
    assert kinds(camera.push(-made.buckets[0])) == {Fault.INVERTED}


@pytest.mark.parametrize("spec", [PAIRS, SPECKLE])
def test_push_mends_as_it_goes(spec):
    made, camera, _ = rig(spec, 12)
    count = camera.schedule.count
    stream = np.delete(lfilter([0.8], [1, -0.2], made.buckets.ravel()), 5 * count + 90)[2:]
    stream[8 * count + 30] = -9999
    errors = []
    for rows in (made.buckets[:11], stream[: 11 * count].reshape(11, count)):
        camera.reset()
        frames = np.stack([camera.push(row).frames for row in rows])
        errors.append(np.square(frames - made.truth[:11])[1:].mean())
    assert errors[1] < 1.3 * errors[0]
    assert [r.kind.name for r in camera.repairs] == ["START", "LAG", "MISSED", "SPIKES"]


def test_the_command_says_each_repair_and_stores_it(command, tmp_path):
    recording, output = tmp_path / "faulty.h5", tmp_path / "frames.h5"
    faults = "--start 2 --lag 0.2 --missed 1 --spikes 0.002 --hum 0.01 --sequences 2 --frames 4"
    command("simulate", "mixed", "--patterns", PAIRS, "--snr", 66, *faults.split(), "-o", recording)
    status, out, _ = command("reconstruct", recording, "--method", "gp", "-o", output)
    assert status == 0
    with h5py.File(output) as file:
        stored = json.loads(file.attrs["settings"])["repairs"]
        assert file["frames"].shape == (2, 4, 32, 32)
    assert out.splitlines()[1:] == [f"Repaired: {repair['sentence']}" for repair in stored]
    second = {repair["kind"] for repair in stored if repair["sequence"] == 1}
    assert second == {"start", "lag", "missed", "spikes", "hum"}
    result = pickle.loads(pickle.dumps(dynghost.reconstruct(recording, method="gp")))
    assert [repair.as_json() for repair in result.repairs] == stored


@pytest.mark.parametrize("lag", [Lag(0.3), Lag(0.3, brief=True)])
def test_a_lag_is_scipys_filter_and_can_be_undone(lag):
    light = np.append(0, np.random.default_rng(0).random(50))
    expected = lfilter(*(([0.7, 0.3], [1]) if lag.brief else ([0.7], [1, -0.3])), light)
    assert np.allclose(lag.apply(light), expected)
    assert np.allclose(lag.undo(expected, 0), light, atol=1e-6)


def test_the_precision_of_coarse_modes_is_the_textbook_one():
    modes = np.random.default_rng(0).normal(size=(30, 8))
    centred = modes - modes.mean(0)
    variances = np.append(np.linalg.eigvalsh(centred.T @ centred), 0)[None] + 0.5
    expected = np.linalg.inv(centred @ centred.T + 0.5 * np.eye(30) + 1e7)  # A free level.
    found = CoarseModes(modes).precision(variances)
    assert np.allclose(found.times(np.eye(30)[:, None])[:, 0], expected, atol=1e-5)
    assert np.allclose(found.diagonal[0], expected.diagonal(), atol=1e-5)
    assert np.allclose(found.gram(np.eye(30))[0], expected, atol=1e-5)


def test_the_path_of_offsets_is_the_cheapest():
    rng, states = np.random.default_rng(0), np.array([-1, 0, 1, 5])
    jumps = states[:, None] - states  # To, from.
    penalties = np.select([jumps == 0, jumps == 1, jumps == -1], [0, 26, 38], 52)
    for _ in range(5):
        costs = 8 * rng.normal(size=(4, 200))
        best = costs[:, 0]
        for column in costs.T[1:]:
            best = (best + penalties).min(1) + column
        path = _cheapest_path(costs, states, np.zeros(200, bool))
        total = costs[path, range(200)].sum() + penalties[path[1:], path[:-1]].sum()
        assert total == pytest.approx(best.min())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_drifting_lamp_may_go_out():
    made, camera, faultless = rig(SPECKLE)
    buckets = made.buckets * np.linspace(1, 0.95, made.buckets.size).reshape(made.buckets.shape)
    buckets[-1] = 0
    frames = camera(buckets).frames
    assert np.square(frames[:-1] - made.truth[:-1]).mean() < 2 * faultless
    assert not frames[-1].any()
