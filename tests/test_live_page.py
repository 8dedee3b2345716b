"""The live page, in a real browser."""

import re

import numpy as np
import pytest
from pages import NAME, SCREENS, in_view, painted
from PIL import Image
from playwright.sync_api import expect
from scipy.ndimage import gaussian_filter

import dynghost
from dynghost.views.live.display import sharpness

CONTROLS = "#pause", "#zoom", "#snapshot", "#patterns", "#detector", "#light", "#speed"
BRIEFLY = {"port": 0, "seconds": 0.01}
"""The time counts from the end of `started`, in which a test can look at the page."""


def likeness(page):
    """Of the picture and the scene, while both are held."""
    page.locator("#pause").click()
    page.wait_for_timeout(200)
    picture, scene = (painted(page, f"#{name}")[..., 0].ravel() for name in ("picture", "truth"))
    page.locator("#pause").click()
    return np.corrcoef(picture, scene)[0, 1]


def let_pass(page, frames):
    goal = int(page.locator("#frames").inner_text()) + frames
    page.wait_for_function("(goal) => $('frames').textContent > goal", arg=goal, timeout=90_000)


def lines(buckets):
    return "".join(",".join(map(str, row)) + "\n" for row in buckets)


def test_the_demo_answers_its_controls(visit):
    seen = {}

    def look(address):
        page = seen["page"] = visit(address)
        check_the_light(page)
        check_a_second_tab(page, visit(address))
        check_saturation(page)
        check_the_patterns(page)
        seen["frames"] = check_pause_and_snapshot(page)

    dynghost.live(None, "speckle:size=48", demo=True, started=look, **BRIEFLY)
    for name, text in {
        "status": "The run has ended.",
        "rate": "–",
        "frames": seen["frames"],
    }.items():
        expect(seen["page"].locator(f"#{name}")).to_have_text(text)


def check_the_light(page):
    let_pass(page, 8)
    assert likeness(page) > 0.7
    expect(page.locator("#noise")).to_have_text(re.compile(r"^[1-4]\b"))
    page.locator("h1").click()
    for _ in range(8):
        page.keyboard.press("ArrowDown")
    expect(page.locator("#light-value")).to_have_text("100 photons a bucket")
    expect(page.locator("#noise")).to_have_text(re.compile(r"^[1-4]\d\b"))
    page.locator("#detector").select_option("analog")
    expect(page.locator("#noise")).to_have_text(re.compile(r"^[1-4]\d\d"))


def check_a_second_tab(page, second):
    """It has the first one's settings, and changes only what is moved in it."""
    expect(second.locator("#detector")).to_have_value("analog")
    second.locator("#speed").fill("0")
    expect(page.locator("#speed")).to_have_value("0")
    expect(page.locator("#light")).to_have_value("2")
    second.close()


def check_saturation(page):
    """It is named, leaves the scene in view, and moves no control."""
    page.locator("#detector").select_option("snspd")
    before = {}
    for light, words in (("4", "No warnings."), ("6", "saturated")):
        page.locator("#light").fill(light)
        expect(page.locator("#messages")).to_contain_text(words)
        for width, height in SCREENS:
            page.set_viewport_size({"width": width, "height": height})
            boxes = in_view(page, "#picture .view", *CONTROLS)
            assert before.setdefault(width, boxes) == boxes
    expect(page.locator("#notice")).to_have_text("Saturated: too much light")
    assert painted(page, "#truth").max() > 200


def check_the_patterns(page):
    page.locator("#light").fill("4.5")
    page.locator("#patterns").select_option("fixed")
    expect(page.locator("#source")).to_contain_text("376 patterns of 64x64")
    let_pass(page, 5)
    fixed = likeness(page)
    page.locator("#patterns").select_option("video")
    for _ in range(12):  # At the demo's rate, many frames can pass before the switch is made.
        let_pass(page, 16)
        if sharper := 1 - likeness(page) < 0.85 * (1 - fixed):
            break
    assert sharper


def check_pause_and_snapshot(page):
    page.keyboard.press("Space")
    expect(page.locator("#pause")).to_have_text("Resume")
    page.wait_for_timeout(200)
    held = page.locator("#frames").inner_text()
    page.locator("#zoom").select_option("2")
    with page.expect_download() as saving:
        page.locator("#snapshot").click()
    with Image.open(saving.value.path()) as snapshot:  # Enlarged 29 times, in a margin of 30.
        middle = np.asarray(snapshot)[44::29, 44::29, :3][:32, :32]
    np.testing.assert_array_equal(middle, painted(page, "#picture")[16:48, 16:48])
    return held


def test_warnings_outlast_a_lull_and_a_failure(start_live, visit, tmp_path):
    (feed := tmp_path / NAME).touch()
    spec = "speckle:count=100,size=16"
    process, address = start_live(feed.name, "--patterns", spec, "--method", "gp", "--as-recorded")
    page = visit(address)
    expect(page.locator("#source")).to_contain_text(NAME)
    assert page.locator("img").count() == 0
    backwards = dynghost.simulate("shapes", spec, snr=40, frames=4, speed=0.1).buckets[:, ::-1]
    for sent in range(4, 400, 4):  # Until enough have been reconstructed, and not skipped.
        with feed.open("a") as file:
            file.write(lines(backwards))
        expect(page.locator("#frames")).to_have_text(str(sent))
        if "no picture" in page.locator("#messages").inner_text():
            break
    with feed.open("a") as file:
        file.write("?\n" * 3)
    expect(page.locator("#std .key")).to_have_text("unknown")
    assert painted(page, "#std").min() > 100
    for name, text in {"garbled": "3", "lost": "300", "rate": "–"}.items():
        expect(page.locator(f"#{name}")).to_have_text(text)
    expect(page.locator("#status")).to_have_text("Waiting for buckets.")
    expect(page.locator("#messages")).to_contain_text("no picture")
    feed.write_text("")
    expect(page.locator("#status")).to_have_text("The run failed.")
    expect(page.locator("#messages")).to_contain_text(f"{NAME}: was started again")
    expect(page.locator("#messages")).to_contain_text("no picture")
    assert process.communicate(timeout=30)[1].count("Warning: these buckets hold no picture") == 1


def test_repairs_are_listed_and_their_frames_marked(visit, tmp_path):
    spec = "speckle:count=200,size=24"
    buckets = dynghost.simulate("shapes", spec, snr=50, speed=0.2, frames=4).buckets
    buckets[-1, 77] = -9999
    (feed := tmp_path / "run.txt").write_text(lines(buckets))

    def look(address):
        page = visit(address)
        expect(page.locator("#messages")).to_contain_text("bucket 77 of frame 3")
        expect(page.locator("#mended")).to_have_text("Mended: spikes")
        expect(page.locator("#sharpnesses .mended")).to_have_count(1)

    dynghost.live(feed, spec, method="gp", started=look, **BRIEFLY)


def test_sharpness_falls_with_blur_whatever_the_light():
    scene = dynghost.simulate("shapes", "random:count=1,size=64", frames=1).truth[0]
    figures = [sharpness(gaussian_filter(scene, blur)) for blur in (0, 0.7, 1.5, 3)]
    assert (np.diff(figures) < 0).all()
    assert sharpness(5 - 1e-3 * scene.astype(float)) == pytest.approx(figures[0])
