import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dynghost

ROOT = Path(__file__).parent.parent


def test_from_scene_to_score(command):
    spec = "speckle:count=80,size=32x40"
    assert command("simulate", "shapes", "--patterns", spec, "--snr", 50, "-o", "r.h5")[0] == 0
    status, out, err = command("reconstruct", "r.h5", "-o", "frames.h5")
    assert (status, err) == (0, "")
    assert "8 frames of 32x40, 80 patterns, method unrolled, model general" in out
    scores = json.loads(command("evaluate", "frames.h5", "r.h5", "--json")[1])
    made = dynghost.simulate("shapes", spec, snr=50)
    assert scores == pytest.approx(dynghost.evaluate(dynghost.reconstruct(made), made))
    assert list(scores) == ["mse", "psnr", "ssim", "temporal"]
    np.save("backwards.npy", made.buckets[:, ::-1])
    assert (
        "no picture"
        in command("reconstruct", "backwards.npy", "--patterns", spec, "-o", "a.gif")[2]
    )


def test_demo(command):
    status, out, _ = command("demo", "-o", "new/folder")
    assert status == 0
    dgi, fixed, video = map(float, re.findall(r"MSE (\S+)", out))
    assert 2 * video < fixed < dgi
    assert Path(out.split()[-1]).samefile("new/folder/report.html")
    with Image.open("new/folder/demo.gif") as image:
        assert (image.n_frames, image.width // 256) == (48, 4)


def test_help_does_not_load_the_heavy_libraries():
    code = "import sys, dynghost.cli; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("name", "status"), [("b.npy", 0), ("missing.npy", 1)])
def test_the_program_loads_only_what_it_uses_and_leaves_in_good_order(tmp_path, name, status):
    np.save(tmp_path / "b.npy", np.ones((2, 9)))
    code = (
        "import atexit, sys, dynghost.cli\n"
        "slow = {'scipy', 'h5py', 'PIL', 'matplotlib', 'rich', 'sympy'}\n"
        "try: dynghost.cli.run()\n"
        "finally: atexit.register(print, slow & set(sys.modules), end='')"
    )
    words = ["reconstruct", name, "--patterns", "fibre:count=9,size=16", "-o", "out.npy"]
    ran = subprocess.run(
        [sys.executable, "-c", code, *words],
        env=os.environ | {"PYTHONUNBUFFERED": ""},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, ran.stdout.splitlines()[-1]) == (status, "set()")
    assert status or np.load(tmp_path / "out.npy").shape == (2, 16, 16)


def test_a_file_that_an_own_method_leaves_open_is_written(tmp_path):
    (tmp_path / "mine.py").write_text(
        "log = open('log.txt', 'w')\n"
        "def solve(buckets, patterns):\n"
        "    log.write('called')\n"
        "    return patterns[: len(buckets)]\n"
    )
    np.save(tmp_path / "b.npy", np.arange(40.0).reshape(2, 20))
    words = "reconstruct b.npy --patterns random:size=8,count=20 --method mine:solve -o out.npy"
    subprocess.run([sys.executable, "-m", "dynghost", *words.split()], cwd=tmp_path, check=True)
    assert (tmp_path / "log.txt").read_text() == "called"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            "reconstruct short.npy --patterns p.npy",
            "short.npy: has shape 4x5, but there are 6",
        ),
        ("reconstruct empty.npy --patterns p.npy", "empty.npy: the file is empty"),
        ("reconstruct none.npy --patterns p.npy", "none.npy: the array is empty"),
        ("reconstruct missing.npy --patterns p.npy", "missing.npy: no such file"),
        ("reconstruct 'two\nlines.npy' --patterns p.npy", "no such file"),
        ("reconstruct inf.npy --patterns p.npy", "inf.npy: holds infinite"),
        ("reconstruct nan.npy --patterns p.npy", "nan.npy: every bucket is NaN"),
        ("reconstruct b.npy --patterns complex.npy", "complex.npy: holds complex"),
        ("reconstruct b.npy", "--patterns"),
        ("reconstruct b.npy --patterns zeros.npy", "zeros.npy: all patterns are zero"),
        ("reconstruct b.npy --patterns b.npy", "--shape HxW"),
        ("reconstruct b.npy --patterns p.npy --method magic", "unknown method 'magic'"),
        ("reconstruct b.npy --patterns p.npy --method dynghost", "needs --model"),
        ("reconstruct b.npy --patterns p.npy --model genral", "unknown model 'genral'"),
        ("reconstruct b.npy --patterns p.npy --model b.npy", "not a dynghost model"),
        ("reconstruct b.npy --patterns p.npy --model digits --method gp", "not gp"),
        ("reconstruct b.npy --patterns p.npy --detector pmt", "unknown detector 'pmt'"),
        ("reconstruct b.npy --patterns p.npy --noise-std -1", "noise_std"),
        ("reconstruct b.npy --patterns p.npy --full-scale 0.5", "saturated"),
        ("reconstruct b.npy --patterns p.npy --method dgi --timing sequential", "frozen"),
        ("reconstruct b.npy --patterns p.npy -o nowhere/a.npy", "nowhere does not exist"),
        ("reconstruct b.npy --patterns p.npy -o a.avi", "unknown output format"),
        ("reconstruct b.npy --patterns p.npy -o ./b.npy", "also an input"),
        ("reconstruct b.npy --patterns p.npy -o p.npy", "also an input"),
        (f"reconstruct b.npy --patterns p.npy -o {300 * 'a'}.npy", "can't be written"),
        ("reconstruct b.npy --colour", "--colour"),
        ("simulate cats", "cats: no such file, folder or scene source"),
        ("simulate shapes --motion jumpy", "unknown motion"),
        ("simulate shapes --frames 0", "frames"),
        ("simulate shapes --frames 9999999", "limit"),
        ("simulate shapes --snr 3 --noise-std 1", "both set the noise"),
        ("simulate shapes --photons 10", "photon counter"),
        ("simulate shapes --lost 20", "lost"),
        ("simulate mnist --data nowhere", "holds no t10k"),
        ("simulate kvasir", "--data"),
        ("simulate empty.mp4", "empty.mp4: the file is empty"),
        ("simulate p.npy --patterns random:size=9", "patterns' size"),
        ("evaluate p.npy b.npy", "has shape"),
        ("evaluate inf.npy b.npy", "inf.npy: holds infinite"),
        ("demo -o b.npy", "folder"),
    ],
)
def test_bad_input_gets_one_line_and_harms_nothing(command, arguments, cause):
    buckets = np.ones((4, 6))
    arrays = {"b": buckets, "short": buckets[:, :5], "none": buckets[:0]}
    arrays |= {"inf": buckets * np.inf, "nan": buckets * np.nan, "complex": buckets * 1j}
    arrays |= {"p": np.ones((6, 8, 8)), "zeros": np.zeros((6, 8, 8))}
    for name, array in arrays.items():
        np.save(name, array)
    for name, text in {"empty.npy": "", "empty.mp4": "", "out.h5": "an earlier result"}.items():
        Path(name).write_text(text)
    before = {file: file.read_bytes() for file in Path().iterdir()}
    words = shlex.split(arguments)
    status, out, err = command(
        *words, *["-o", "out.h5"] * ("-o" not in words and words[0] != "evaluate")
    )
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_the_blocks_example(data, tmp_path):
    script = ROOT / "examples" / "blocks.py"
    arguments = ["--data", data, "-o", tmp_path, "--steps", "150", "--every", "16"]
    out = subprocess.check_output([sys.executable, script, *arguments], text=True)
    errors = [float(cell) for cell in re.findall(r"\| (\d+\.\d+)", out)]
    assert len(errors) == 8
    assert max(errors[2:]) < 0.5 * min(errors[:2])
    assert (tmp_path / "blocks.png").is_file()
