"""One row of release.py, under whichever version is on the path. Each input line runs it once."""

import re
import sys
import time
from pathlib import Path

import numpy as np

import dynghost

file, job = sys.argv[1:]
given = np.load(file)
camera, buckets = dynghost.Reconstructor(given["patterns"]), given["buckets"]


def frames(recording):
    if job == "push":
        camera.reset()
        return [camera.push(row).frames for row in recording]
    result = camera(recording)
    if job == "checks":
        _ = result.std, result.misfit, result.doubts
    return result.frames


for line in sys.stdin:
    start = time.perf_counter()
    found = frames(buckets[int(line)])
    taken = time.perf_counter() - start
    np.save(f"{file}.out.npy", found)
    del found
    # `getrusage` would count the parent's memory too.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(taken, int(peak) * 1024 / 1e9, flush=True)
