"""Builds the extension: one Cython driver, and the inner loops once for each instruction set."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

X86_TARGETS = {
    "avx2": ["-mavx2", "-mf16c"],
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mf16c"],
}
USES_X86 = "#include <immintrin.h>\nint probe() { return sizeof(char[__x86_64__]); }\n"
USES_OPENMP = """#include <omp.h>
int probe() {
    int team = 0;
#pragma omp parallel
    team = omp_get_num_threads();
    return team + _OPENMP + omp_pause_resource_all(omp_pause_soft);
}
"""
NO_OPENMP = "sppool: this compiler has no OpenMP 5.0 runtime, so pooling will run on one thread."


class BuildExt(build_ext):
    def builds(self, source: str, flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "probe.cpp")
            path.write_text(source)
            try:
                objects = self.compiler.compile([str(path)], folder, extra_postargs=flags)
                self.compiler.link_shared_object(objects, "probe", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                return False
        return True

    def build_extension(self, extension: Extension) -> None:
        if self.compiler.compiler_type == "msvc":
            flags = ["/std:c++17"]
        else:
            flags = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden"]
        extension.extra_compile_args = list(flags)

        targets: dict[str, list[str]] = {"baseline": []}
        if self.builds(USES_X86, X86_TARGETS["avx512"]):
            targets |= X86_TARGETS
            extension.define_macros.append(("SPPOOL_X86", None))
        if self.builds(USES_OPENMP, ["-fopenmp"]):
            extension.extra_compile_args.append("-fopenmp")
            extension.extra_link_args = ["-fopenmp"]
        else:
            print(NO_OPENMP, file=sys.stderr)

        def compile_loops(target: str) -> str:
            return self.compiler.compile(
                ["include/loops.cpp"],
                str(Path(self.build_temp, target)),
                macros=[("SPPOOL_FIND", f"find_{target}")],
                extra_postargs=flags + targets[target],
            )[0]

        with ThreadPoolExecutor() as pool:
            extension.extra_objects = list(pool.map(compile_loops, targets))
        super().build_extension(extension)


CORE = Extension(
    "sppool._core",
    ["src/sppool/_core.pyx"],
    language="c++",
    include_dirs=["include", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    depends=glob("include/*"),
)

setup(ext_modules=cythonize([CORE], build_dir="build"), cmdclass={"build_ext": BuildExt})
