#!/usr/bin/env python3
"""Runs clang-tidy on the host and device code, one directory at a time.

Parsing library headers dominates the time, so the sources of a directory are linted together. They are
concatenated, not included, because several checks only look at the main file.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^#include ["<]([^">]+)[">]', re.MULTILINE)
# A change to one of these can affect any unit.
CONFIGURATION = re.compile(r"(^|/)(CMakeLists\.txt|\.clang-tidy)$|^cmake/|^scripts/tidy\.py$")
# readability-duplicate-include forgets the includes so far when a macro changes.
SEPARATOR = "#undef FERRY_SOURCE_BOUNDARY\n"
HOST_ONLY_CHECKS = (
    "bugprone-implicit-widening-of-multiplication-result",  # device code keeps to 32-bit arithmetic
    "readability-use-std-min-max",  # device code cannot call std::max
    "bugprone-dynamic-static-initializers",  # misreads __shared__
    "misc-const-correctness",  # misreads the outputs of inline PTX
)
# Clang's CUDA wrapper lacks these loads and stores.
CACHE_HINTS = """template <typename W> __device__ W __ldcs(const W*);
template <typename W> __device__ void __stcs(W*, W);
template <typename W> __device__ void __stwt(W*, W);
"""


@dataclass(frozen=True)
class Unit:
    sources: tuple[Path, ...]
    compiler_flags: tuple[str, ...]
    disabled_checks: str = ""


def precompile_headers(name: Path, headers: list[str]) -> list[str]:
    """Returns the flags that load the precompiled header."""
    name.with_suffix(".h").write_text("".join(f"#include <{header}>\n" for header in headers))
    command = ["clang++-22", "-x", "c++-header", "-std=c++23", "-DFMT_SHARED", "-fpch-instantiate-templates"]
    subprocess.run([*command, f"-I{ROOT}/src", name.with_suffix(".h"), "-o", name.with_suffix(".pch")], check=True)
    return ["-include-pch", str(name.with_suffix(".pch"))]


def read_included_sources(unity_file: Path) -> tuple[Path, ...]:
    return tuple(Path(name) for name in INCLUDE.findall(unity_file.read_text()))


def list_host_units(build: Path, work_directory: Path) -> list[Unit]:
    product_headers = precompile_headers(work_directory / "product", ["precompiled.h"])
    test_headers = precompile_headers(work_directory / "tests", ["gmock/gmock.h", "nlohmann/json.hpp", "precompiled.h"])
    units: dict[tuple[Path, ...], Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if file.parent.name == "Unity":
            sources = read_included_sources(file)
        elif file.suffix == ".cpp":
            sources = (file,)
        else:
            continue
        # Warnings are left to the build. Clang cannot read GCC's precompiled headers.
        flags = ["-w"]
        if "cmake_pch" in entry["command"]:
            flags += test_headers if sources[0].is_relative_to(ROOT / "tests") else product_headers
        words = iter(shlex.split(entry["command"]))
        for word in words:
            if word == "-isystem":
                flags += [word, next(words)]
            elif word.startswith(("-D", "-I", "-std=", "-m")):
                flags.append(word)
        units.setdefault(sources, Unit(sources, tuple(flags)))
    return list(units.values())


def list_device_units(build: Path, work_directory: Path) -> list[Unit]:
    """Clang cannot read nvcc's commands, so device code gets flags of its own."""
    nvcc = re.search(r"^CMAKE_CUDA_COMPILER:\w+=(/.*)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    if not nvcc:
        print("Device code is not linted: there is no CUDA toolkit.")
        return []
    # Clang's CUDA wrapper includes these, which recent toolkits lack and ferry does not use.
    for name in ("texture_fetch_functions.h", "curand_mtgp32_kernel.h"):
        (work_directory / name).touch()
    (work_directory / "cache_hints.h").write_text(CACHE_HINTS)
    flags = (
        *("-x", "cuda", "-std=c++20", f"-I{ROOT}/include", f"-I{ROOT}/src", f"-idirafter{work_directory}"),
        *(f"--cuda-path={Path(nvcc[1]).parent.parent}", "--cuda-device-only", "--cuda-gpu-arch=sm_90"),
        *("-nocudalib", "-Wno-unknown-cuda-version", "-Xclang", "-target-sdk-version=12.3"),
        *("--include", f"{work_directory}/cache_hints.h"),
    )
    disabled_checks = ",".join(f"-{check}" for check in HOST_ONLY_CHECKS)
    directories = sorted({source.parent for source in ROOT.glob("src/**/*.cu")})
    return [Unit(tuple(sorted(directory.glob("*.cu"))), flags, disabled_checks) for directory in directories]


@cache
def find_direct_includes(file: Path) -> list[Path]:
    directories = (file.parent, ROOT / "include", ROOT / "src", ROOT / "tests")
    candidates = (directory / name for name in INCLUDE.findall(file.read_text()) for directory in directories)
    return [candidate.resolve() for candidate in candidates if candidate.is_file()]


def find_dependencies(unit: Unit) -> set[Path]:
    dependencies: set[Path] = set()
    pending = list(unit.sources)
    while pending:
        file = pending.pop()
        if file not in dependencies:
            dependencies.add(file)
            pending += find_direct_includes(file)
    return dependencies


def select_affected_units(units: list[Unit], revision: str) -> list[Unit]:
    def run_git(*arguments: str) -> list[str]:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).splitlines()

    names = run_git("diff", "--name-only", "--merge-base", revision)
    names += run_git("ls-files", "--others", "--exclude-standard")
    if any(CONFIGURATION.search(name) for name in names):
        return units
    changed_files = {ROOT / name for name in names}
    return [unit for unit in units if find_dependencies(unit) & changed_files]


def lint_unit(work_directory: Path, index: int, unit: Unit) -> bool:
    """Prints the findings at their locations in the sources. Returns whether there were none."""
    main_file = unit.sources[0]
    locations = []
    if len(unit.sources) > 1:
        main_file = work_directory / f"unit_{index}{main_file.suffix}"
        with main_file.open("w") as output:
            for source in unit.sources:
                lines = [*source.read_text().removesuffix("\n").split("\n"), SEPARATOR]
                output.write("\n".join(lines))
                locations += [f"{source}:{number}" for number in range(1, len(lines) + 1)]
    command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT}/.clang-tidy", f"--checks={unit.disabled_checks}"]
    command += [str(main_file), "--", *unit.compiler_flags, f"-iquote{unit.sources[0].parent}"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode != 0:
        report = result.stdout
        if locations:
            report = re.sub(rf"{re.escape(str(main_file))}:(\d+)", lambda at: locations[int(at[1]) - 1], report)
        print(report, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build directory that is configured with the tests")
    parser.add_argument("--since", metavar="REVISION", help="lint only what the changes since REVISION affect")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    work_directory = options.build.resolve() / "lint"
    work_directory.mkdir(exist_ok=True)
    units = list_host_units(options.build, work_directory) + list_device_units(options.build, work_directory)
    selected = select_affected_units(units, options.since) if options.since else units
    print(f"clang-tidy: {len(selected)} of {len(units)} units", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(partial(lint_unit, work_directory), range(len(selected)), selected))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
