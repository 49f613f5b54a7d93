"""Peers that do the user's job with slightly different bins. Their values are not checked."""

import functools
import timeit

import cv2
import numpy as np
import pytest
import skimage.data
from floor import floors
from PIL import Image
from tsdownsample import MinMaxDownsampler

import sppool


def microseconds(call):
    return np.median(timeit.repeat(call, number=1, repeat=25)) * 1e6


def note_times(notes, title, calls):
    notes.append(
        f"{title}: "
        + ", ".join(f"{name} {microseconds(call):.0f} us" for name, call in calls.items())
    )


@pytest.mark.parametrize("size", [(1920, 1080), (4032, 3024)])
def test_shrinking_a_photograph(notes, size):
    cv2.setNumThreads(1)
    picture = Image.fromarray(skimage.data.coffee()).resize(size)
    x, options = np.asarray(picture), {"reduce": "mean", "layout": "HWC", "order": "bin"}
    calls = {
        "sppool": functools.partial(sppool.spp, x, 224, threads=1, **options),
        "OpenCV": functools.partial(cv2.resize, x, (224, 224), interpolation=cv2.INTER_AREA),
        "Pillow": functools.partial(picture.resize, (224, 224), Image.Resampling.BOX),
    }
    ours = calls["sppool"]().reshape(224, 224, 3)
    assert abs(ours - calls["OpenCV"]()).mean() < 2
    note_times(notes, f"{size[0]}x{size[1]} uint8 to 224x224", calls)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("length", [480_000, 57_600_000])
def test_an_envelope(notes, length, dtype):
    x, sampler = (
        (np.random.default_rng(0).random(length, np.float32) * 1e4).astype(dtype),
        MinMaxDownsampler(),
    )
    pool = functools.partial(sppool.spp, x, 2000, scheme="partition", layout="L", threads=1)
    calls = {
        "sppool": lambda: (pool(reduce="min"), pool(reduce="max")),
        "tsdownsample": lambda: x[sampler.downsample(x, n_out=4000)],
        "floor": min(floors([x[None, None]], 0), key=microseconds),
    }
    assert calls["sppool"]()[1].max() == calls["tsdownsample"]().max()
    note_times(notes, f"minima and maxima of {length:,} {dtype}", calls)
