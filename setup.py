"""Builds the Cython driver, and the inner loops once for each instruction set."""

import copy
import os
import sys
import sysconfig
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
# A universal2 build passes these flags to its arm64 half too, which must shrug them off.
USES_X86 = """#if defined(__x86_64__) || !defined(UNIVERSAL)
#include <cpuid.h>
#include <immintrin.h>
char probe[__x86_64__];
#endif
int main() {}
"""
USES_OPENMP = """#include <omp.h>
int main() {
    int team = 0;
#pragma omp parallel
    team = omp_get_num_threads();
#ifndef _WIN32  // which never forks
    team += omp_pause_resource_all(omp_pause_soft);
#endif
    return team + _OPENMP;
}
"""
NO_OPENMP = "sppool: this compiler has no OpenMP 5.0 runtime, so pooling will run on one thread."
LOOPS = "sppool._native.arrays.loops"
THREADED = ("sppool._native.threads.schedule", "sppool._native.threads.team")


class BuildExt(build_ext):
    def builds(self, source: str, flags: list[str], link_flags: list[str]) -> bool:
        """Links a program, since a shared object may leave symbols unresolved."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "probe.cpp")
            path.write_text(source)
            try:
                objects = self.compiler.compile([str(path)], folder, extra_postargs=flags)
                self.compiler.link_executable(
                    objects, "probe", folder, extra_postargs=link_flags, target_lang="c++"
                )
            except (CompileError, LinkError):
                return False
        return True

    def loop_targets(self) -> dict[str, list[str]]:
        universal = (
            "arm64" in os.environ.get("ARCHFLAGS", "") and "x86_64" in os.environ["ARCHFLAGS"]
        )
        universal |= "ARCHFLAGS" not in os.environ and "universal2" in sysconfig.get_platform()
        targets = X86_TARGETS
        if universal:
            targets = {
                name: [word for flag in flags for word in ("-Xarch_x86_64", flag)]
                for name, flags in X86_TARGETS.items()
            }
        flags = targets["avx512"] + ["-DUNIVERSAL"] * universal
        return (targets if self.builds(USES_X86, flags, []) else {}) | {"baseline": []}

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            flags, optimise = ["/std:c++17", "/Zc:lambda", "/bigobj"], []
            openmp, openmp_link = ["/openmp"], []
            self.compiler.initialize()
        else:
            # conda's Python asks for link-time optimisation, which takes minutes and gains nothing.
            flags, optimise = ["-std=c++17", "-g0", "-fvisibility=hidden", "-fno-lto"], ["-O3"]
            openmp = openmp_link = ["-fopenmp"]
        if not self.builds(USES_OPENMP, openmp, openmp_link):
            print(NO_OPENMP, file=sys.stderr)
            openmp = openmp_link = []

        driver_compiler = self.compiler
        if clang_cl := os.environ.get("SPPOOL_CLANG_CL"):  # it has vector types, unlike MSVC
            self.compiler = copy.copy(self.compiler)
            self.compiler.cc = clang_cl
        loops_compiler, targets = self.compiler, self.loop_targets()
        self.compiler = driver_compiler

        def compile_loops(target: str) -> str:
            return loops_compiler.compile(
                ["include/loops.cpp"],
                str(Path(self.build_temp, target)),
                macros=[("SPPOOL_FIND", f"find_{target}")],
                extra_postargs=flags + optimise + targets[target],
            )[0]

        def build_module(extension: Extension) -> None:
            extension.extra_compile_args = flags + optimise
            if extension.name in THREADED:
                extension.extra_compile_args += openmp
                extension.extra_link_args = openmp_link
            if extension.name == LOOPS:
                extension.extra_objects = [each.result() for each in loops]
                extension.define_macros += [("SPPOOL_X86", None)] * ("avx2" in targets)
            self.build_extension(extension)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            loops = [pool.submit(compile_loops, target) for target in targets]
            list(pool.map(build_module, sorted(self.extensions, key=lambda e: e.name == LOOPS)))


DRIVER = Extension(
    "*",
    ["src/sppool/_native/*/*.pyx"],
    language="c++",
    include_dirs=["include", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    depends=glob("include/*"),
)
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
    "freethreading_compatible": True,
}

setup(
    ext_modules=cythonize(
        [DRIVER], build_dir="build", include_path=["src"], compiler_directives=DIRECTIVES
    ),
    cmdclass={"build_ext": BuildExt},
)
