"""Both pages, in a real browser."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

import dynghost

NAME = "<img src=x onerror=alert(1)>&'{{7}}.h5"
expect.set_options(timeout=30_000)


def pixels(address):
    with Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))) as image:
        return np.asarray(image)


def data_of(path):
    return json.loads(
        re.search(r'application/json">(.*?)</script>', Path(path).read_text("utf-8"))[1]
    )


def test_the_report_plays_and_shows_the_result(command, visit, patterns):
    made = dynghost.simulate("shapes", patterns, snr=45, lost=0.05, speed=1)
    made.save(NAME)
    assert command("reconstruct", NAME, "--compare", "gp,dgi", "-o", "r.html")[0] == 0
    page = visit(Path("r.html").resolve().as_uri())
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("#command")).to_contain_text("--compare gp,dgi -o r.html")
    expect(page.locator("#place")).to_have_text("frame 3 of 8")
    for key, frame in (("End", 8), ("ArrowLeft", 7), ("Home", 1), ("ArrowRight", 2)):
        page.keyboard.press(key)
        expect(page.locator("#place")).to_have_text(f"frame {frame} of 8")
    page.locator("#scrub").fill("4")
    shown = {
        i.get_attribute("alt"): pixels(i.get_attribute("src"))
        for i in page.locator("img.frame").all()
    }
    assert list(shown) == [
        "unrolled",
        "uncertainty (std)",
        "truth",
        "error",
        "gp, to compare",
        "dgi, to compare",
    ]
    white = np.quantile(made.truth, 0.999)
    for name, method in (("unrolled", None), ("dgi, to compare", "dgi")):
        frame = dynghost.reconstruct(made, method=method).frames[4]
        np.testing.assert_allclose(shown[name], (frame / white).clip(0, 1) * 255, atol=1)
    page.locator("#trace").click(position={"x": 80, "y": 50})
    expect(page.locator("#place")).to_have_text("frame 1 of 8")
    page.keyboard.press("Space")
    expect(page.locator("#place")).to_have_text("frame 6 of 8")
    page.locator("#play").click()
    expect(page.locator("#play")).to_have_text("Play")
    data = data_of("r.html")
    assert data["trace"]["lost"] == np.flatnonzero(np.isnan(made.buckets)).tolist()
    np.testing.assert_allclose(data["misfit"]["high"], dynghost.reconstruct(made).misfit, 1e-3)


def test_a_long_report_is_thinned_and_says_so(tmp_path, monkeypatch, visit):
    monkeypatch.setattr("dynghost.views.report._MAX_BYTES", 5e4)
    buckets = np.random.default_rng(0).random((2, 1000, 9))
    dynghost.report(buckets, "random:count=9,size=16", method="dgi", output=tmp_path / "r.html")
    data = data_of(tmp_path / "r.html")
    assert sum(map(len, data["pictures"][0])) < 5.2e4
    page = visit((tmp_path / "r.html").as_uri())
    expect(page.locator("body")).to_contain_text(f"one frame in {data['stride']} is shown")
    page.keyboard.press("End")
    expect(page.locator("#place")).to_have_text(
        f"sequence 2, frame {1999 // data['stride'] * data['stride'] - 999} of 1000"
    )


def test_the_live_demo_answers_its_controls(start_live, visit):
    page = visit(start_live("--demo", "--patterns", "speckle:size=48")[1])
    expect(page.locator("#frames")).to_have_text(re.compile(r"[2-9]\d"))
    picture, scene = page.evaluate("['picture', 'truth'].map((id) => $(id).src)")
    assert np.corrcoef(pixels(picture).ravel(), pixels(scene).ravel())[0, 1] > 0.7
    expect(page.locator("#noise")).to_have_text(re.compile(r"^[1-4]\b"))
    # In good light: in noise, the grey scale that all panels share jumps about.
    page.locator("#speed").fill("0")
    page.wait_for_timeout(700)
    scene = page.locator("#truth").get_attribute("src")
    page.wait_for_timeout(400)
    assert (
        np.corrcoef(
            pixels(scene).ravel(), pixels(page.locator("#truth").get_attribute("src")).ravel()
        )[0, 1]
        > 0.999
    )
    page.locator("#speed").fill("3")
    page.locator("#speed").blur()
    for _ in range(8):
        page.keyboard.press("ArrowDown")
    expect(page.locator("#light-value")).to_have_text("100 photons a bucket")
    expect(page.locator("#noise")).to_have_text(re.compile(r"^[1-4]\d\b"))
    page.locator("#detector").select_option("analog")
    expect(page.locator("#noise")).to_have_text(re.compile(r"^[1-4]\d\d"))
    page.keyboard.press("Space")
    expect(page.locator("#pause")).to_have_text("Resume")
    held = page.locator("#frames").inner_text()
    page.wait_for_timeout(400)
    assert page.locator("#frames").inner_text() == held
    page.locator("#pause").click()
    expect(page.locator("#frames")).not_to_have_text(held)


def test_the_live_page_follows_a_file_and_counts_garbled_lines(start_live, visit, tmp_path):
    feed = tmp_path / NAME
    feed.write_text("1,2,3\n")
    process, address = start_live(
        feed.name, "--patterns", "random:count=3,size=4", "--method", "gp"
    )
    page = visit(address)
    expect(page.locator("body")).to_contain_text(NAME)
    with feed.open("a") as file:
        file.write("1,?,3\n1,2\n4,5,6\n7,")
    for name, text in {"frames": "4", "garbled": "2", "lost": "4", "level": "5"}.items():
        expect(page.locator(f"#{name}")).to_have_text(text)
    process.terminate()
    expect(page.locator("#status")).to_have_text("The run has ended.")
