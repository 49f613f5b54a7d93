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
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mf16c", "-mfma"],
    "avx2": ["-mavx2", "-mf16c", "-mfma"],
}
# A universal2 build passes these flags to its arm64 half too, which must shrug them off.
USES_X86 = """#if defined(__x86_64__) || !defined(UNIVERSAL)
#include <cpuid.h>
#include <emmintrin.h>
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
NO_OPENMP = "sppool: this compiler has no OpenMP 5.0 runtime, so only long calls will use threads."
NATIVE = Path("src/sppool/_native")
LOOPS, THREADS = "sppool._native.arrays.loops", "sppool._native.threads"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
    "freethreading_compatible": True,
}


def is_universal() -> bool:
    if architectures := os.environ.get("ARCHFLAGS"):
        return "arm64" in architectures and "x86_64" in architectures
    return "universal2" in sysconfig.get_platform()


def builds(compiler, source: str, flags: list[str], link_flags: list[str]) -> bool:
    """Links a program, since a shared object may leave symbols unresolved."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe.cpp")
        path.write_text(source)
        try:
            objects = compiler.compile([str(path)], folder, extra_postargs=flags)
            compiler.link_executable(
                objects, "probe", folder, extra_postargs=link_flags, target_lang="c++"
            )
        except (CompileError, LinkError):
            return False
    return True


def loop_targets(compiler) -> dict[str, list[str]]:
    """The flags for each instruction set."""
    targets, probe_flags, baseline = X86_TARGETS, [], ["-O1"]
    if is_universal():
        targets = {
            name: [word for flag in flags for word in ("-Xarch_x86_64", flag)]
            for name, flags in X86_TARGETS.items()
        }
        probe_flags, baseline = ["-DUNIVERSAL"], []
    if not builds(compiler, USES_X86, targets["avx512"] + probe_flags, []):
        return {"baseline": []}
    # Few x86 machines lack AVX2, so their baseline is built quickly.
    return targets | {"baseline": baseline}


class BuildExt(build_ext):
    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            flags, driver_flags, loop_flags = ["/std:c++17", "/Zc:lambda", "/bigobj"], [], []
            openmp, openmp_link, threads_link = ["/openmp"], [], []
            self.compiler.initialize()
        else:
            # conda's Python asks for link-time optimisation, which takes minutes and gains nothing.
            flags = ["-std=c++17", "-g0", "-fvisibility=hidden", "-fno-lto"]
            # Fused multiply-adds, which Arm has by default, would move the samples of a box.
            driver_flags, loop_flags = ["-O2", "-ffp-contract=off"], ["-O3"]
            openmp, openmp_link, threads_link = ["-fopenmp"], ["-fopenmp"], ["-pthread"]
        if not builds(self.compiler, USES_OPENMP, openmp, openmp_link):
            print(NO_OPENMP, file=sys.stderr)
            openmp, openmp_link = [], []

        loops_compiler = copy.copy(self.compiler)
        if clang_cl := os.environ.get("SPPOOL_CLANG_CL"):  # it has vector types, unlike MSVC
            loops_compiler.cc = clang_cl
        targets = loop_targets(loops_compiler)

        def compile_loops(target: str) -> str:
            return loops_compiler.compile(
                ["include/loops.cpp"],
                str(Path(self.build_temp, target)),
                macros=[("SPPOOL_FIND", f"find_{target}")],
                extra_postargs=flags + loop_flags + targets[target],
            )[0]

        def build_module(extension: Extension) -> None:
            extension.extra_compile_args = flags + driver_flags
            if extension.name == THREADS:
                extension.extra_compile_args += openmp
                extension.extra_link_args = openmp_link + threads_link
            if extension.name == LOOPS:
                extension.extra_objects = [each.result() for each in loops]
                if "avx2" in targets:
                    extension.define_macros += [("SPPOOL_X86", None)]
            self.build_extension(extension)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            loops = [pool.submit(compile_loops, target) for target in targets]
            # Cython runs while the loops compile.
            translated = cythonize(
                self.extensions,
                build_dir="build",
                include_path=["src"],
                compiler_directives=DIRECTIVES,
            )
            for extension, done in zip(self.extensions, translated, strict=True):
                extension.sources = done.sources
            list(pool.map(build_module, sorted(self.extensions, key=lambda e: e.name == LOOPS)))


setup(
    ext_modules=[
        Extension(
            ".".join(path.with_suffix("").parts[1:]),
            [path.as_posix()],
            language="c++",
            include_dirs=["include", str(NATIVE), numpy.get_include()],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
            depends=[*glob("include/*"), *glob(f"{NATIVE.as_posix()}/*/*.h")],
        )
        for path in sorted(NATIVE.rglob("*.pyx"))
    ],
    cmdclass={"build_ext": BuildExt},
)
