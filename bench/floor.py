"""The floor: reading an input once and writing an output once, in a plain C loop for this CPU."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

# Four streams at once, each prefetched, are what memory serves fastest.
SOURCE = """
#include <stddef.h>
#include <string.h>
typedef long Line __attribute__((vector_size(64), aligned(1)));
long touch(const char* x, size_t read, char* y, size_t written, int streams) {
    Line seen[4] = {};
    size_t part = read / 256 * 64, step = streams ? 64 : 256, apart = streams ? part : 64;
    for (size_t done = 0; done < part; done += 64, x += step) {
        for (int i = 0; i < 4; i++) {
            if (read > 1 << 20) __builtin_prefetch(x + i * apart + 4096);
            seen[i] |= *(const Line*)(x + i * apart);
        }
    }
    memset(y, 0, written);
    Line all = seen[0] | seen[1] | seen[2] | seen[3];
    return all[0] | all[1] | all[2] | all[3] | all[4] | all[5] | all[6] | all[7];
}
"""


@functools.cache
def compiled():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "floor.so")
        command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        touch = ctypes.CDLL(library).touch
    touch.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2 + [ctypes.c_int]
    return touch


def floors(arrays, output_bytes):
    """Calls that each touch all once; the fastest is the floor."""
    y = np.ones(output_bytes, np.uint8)
    x = np.ones(sum(each.nbytes for each in arrays), np.uint8)
    if len(arrays) == 1 and (arrays[0].flags.forc or np.moveaxis(arrays[0], 1, -1).flags.forc):
        x = arrays[0]
    arguments = x.ctypes.data, x.nbytes, y.ctypes.data, y.nbytes

    def floor(streams):
        return lambda kept=(x, y), touch=compiled(): touch(*arguments, streams)  # noqa: B008

    return [floor(0), floor(1)]
