"""The floor: reading an input once and writing an output once, in a plain C loop for this CPU."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

# The best count of streams, and the best prefetch, depend on the size and the CPU.
SOURCE = """
#include <stddef.h>
#include <string.h>
#define WIDTH __BIGGEST_ALIGNMENT__  // a vector wider than a register would be kept in memory
typedef long Vector __attribute__((vector_size(WIDTH), may_alias));
long touch(const char* x, size_t read, char* y, size_t written, int streams, int ahead) {
    Vector seen[4] = {};
    size_t skipped = -(size_t)x % 64, part = read < skipped ? 0 : (read - skipped) / 256 * 64;
    size_t step = streams == 4 ? 64 : 256, apart = streams == 4 ? part : 64;
    x += skipped;
    for (size_t done = 0; done < part; done += 64, x += step) {
        for (int i = 0; i < 4; i++) {
            if (ahead) __builtin_prefetch(x + i * apart + ahead);
            for (int j = 0; j < 64; j += WIDTH) seen[i] |= *(const Vector*)(x + i * apart + j);
        }
    }
    memset(y, 0, written);
    Vector all = seen[0] | seen[1] | seen[2] | seen[3];
    for (int i = 1; i < WIDTH / sizeof(long); i++) all[0] |= all[i];
    return all[0];
}
"""


@functools.cache
def compiled():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "floor.so")
        command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", library]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        touch = ctypes.CDLL(library).touch
    touch.argtypes = [ctypes.c_void_p, ctypes.c_size_t] * 2 + [ctypes.c_int] * 2
    return touch


def floors(arrays, output_bytes):
    """Calls that each touch all once; the fastest is the floor."""
    y = np.ones(output_bytes, np.uint8)
    x = np.ones(sum(each.nbytes for each in arrays), np.uint8)
    if len(arrays) == 1 and (arrays[0].flags.forc or np.moveaxis(arrays[0], 1, -1).flags.forc):
        x = arrays[0]
    arguments = x.ctypes.data, x.nbytes, y.ctypes.data, y.nbytes

    def floor(*way):
        return lambda kept=(x, y), touch=compiled(): touch(*arguments, *way)  # noqa: B008

    return [floor(streams, ahead) for streams in (1, 4) for ahead in (0, 1024, 4096)]
