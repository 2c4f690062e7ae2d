"""Runs the same commands on a peer and on ferry's drop-in, and prints where the outputs differ in more than numbers.

The differences that docs/migrating.md lists are left out. Exits with 1 if any other remains.
"""

import argparse
import difflib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import programs

CONFIG = """## Remarks are echoed
1 4 (C0->G0->G0)
-3 (G0->D0->C0 1 2M) (C0C0->C0->U0 2 0) (N0->G0->G0G0 3 64K)
2 2 (G0->G0->N0) (C0->G0->C0)
"""
STYLES = ["", "OUTPUT_TO_CSV=1", "HIDE_ENV=1 SHOW_ITERATIONS=1 NUM_ITERATIONS=2"]
# Each command with variables of its own, and the GPUs that it needs.
TRANSFERBENCH = [
    ("tests.cfg 1M", 1),
    ("USE_SINGLE_STREAM=0 tests.cfg 1M", 1),
    ("GFX_UNROLL=3 GFX_BLOCK_SIZE=128 FILL_PATTERN=3A3B3C cmdline 1M 1 2 G0 G0 C0", 1),
    ("p2p 1M", 1),
    ("USE_GPU_DMA=1 USE_REMOTE_READ=1 p2p 1M", 1),
    ("scaling 1M 2", 1),
    ("A2A_DIRECT=0 a2a 1M", 1),
    ("SWEEP_SRC=G SWEEP_EXE=GD SWEEP_MIN=2 SWEEP_TEST_LIMIT=5 sweep 1M", 1),
    ("a2a 1M 2", 2),
    ("schmoo 1M 0 1 2", 2),
    ("rwrite 1M 4 1 1 2", 3),
    ("USE_REMOTE_READ=1 rwrite 1M 4 0 2 2", 3),
    ("USE_GPU_DMA=1 pcopy 1M", 2),
]
NVBANDWIDTH = ["-l", "-d -b 2", "-d -b 2 -j -v", "-d -b 2 -v -i 2 -m -t 34 3 6 13 32", "-d -b 2 -p one_to host_d --perfFormatter"]

NUMBER_RULES = [(r" *-?\d+\.(\d+) *", lambda match: f" #.{len(match[1])} "), (r"0x[0-9a-f]+", "ADDRESS")]
Rules = list[tuple[str, Any]]
TRANSFERBENCH_RULES: Rules = [
    (r" by ferry [\d.]+", ""),
    (r"^\[WARN\].*\n", ""),
    (r"^(\[Common\]).*", r"\1"),
    (r"^([A-Z][A-Z_\d]+ *(?: = |,).{12}(?: : |,)).*", r"\1"),
    (r"^((?:GFX_\w+|SHARED_MEM_BYTES|USE_PREP_KERNEL|SWEEP_SEED) *(?: = |,)).{12}", r"\1"),
    (r"^(\[Schmoo Related\]\n)?(USE_FINE_GRAIN.*\n)\n(?=Bytes to transfer)", r"\1\2"),
    (r"ExeToSrcLinkType,ExeToDstLinkType,", ""),
    (r"^(\d+,(?:\d+,\d+,\w+|ALL,\d+,ALL)),B", r"\1,D"),
    (r"^(\d+,ALL),\d+(,ALL,[CGD])", r"\1\2"),
    (r"Iter \d+", "Iter"),
    (r"CUs:( \d+:\d+)+ XCCs:( \d+)+", "CUs"),
    (r"\( *\d+\)", "(best)"),
    *NUMBER_RULES,
]
NVBANDWIDTH_RULES: Rules = [
    (r"^(Built from Git version:|CUDA Runtime Version:|NOTE:|Waived:).*", r"\1"),
    (r"^(Performance can|ferry check|ALIASED|SIMULATED).*\n", ""),
    (r"^(\d+, \w+:\n)(\t.*\n)+\n+", r"\1"),
    (r"^(\tSample \d+: [^\n]*)", lambda match: re.sub(r"[\d.]+ GB/s", "", match[1])),
    *NUMBER_RULES,
]


def apply_rules(rules: Rules, text: str) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


def extract_structure(value: Any) -> Any:
    """Returns the JSON value with each number replaced by the name of its type."""
    if isinstance(value, dict):
        return {key: extract_structure(element) for key, element in value.items() if key not in ("git_version", "warning", "reason")}
    if isinstance(value, list):
        return [extract_structure(element) for element in value]
    if isinstance(value, str):
        return re.sub(r"^[\d.]+$", "number in a string", value)
    return type(value).__name__


def normalize_nvbandwidth(text: str) -> str:
    if text.startswith("{"):
        return json.dumps(extract_structure(json.loads(text)), indent=1)
    return apply_rules(NVBANDWIDTH_RULES, text)


def compare_outputs(peer: Path, ferry: Path, command: str, normalize: Callable[[str], str]) -> bool:
    arguments = shlex.split(command)
    variables = dict(word.split("=") for word in arguments if "=" in word)
    outputs = []
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "tests.cfg").write_text(CONFIG, encoding="ascii")
        for program in (peer, ferry):
            process = subprocess.run([program.absolute(), *(word for word in arguments if "=" not in word)], cwd=directory,
                                  env=os.environ | variables, capture_output=True, text=True, timeout=600, check=False)
            outputs.append([*normalize(process.stdout).splitlines(), f"exit status {process.returncode}"])
    changes = list(difflib.unified_diff(outputs[0], outputs[1], peer.name, "ferry", n=0, lineterm=""))
    print(f"{'DIFFERS' if changes else 'same'} ({len(outputs[0])} lines): {ferry.name} {command}", *changes[:16], sep="\n")
    return bool(changes)


def main() -> int:
    options = programs.read_options(argparse.ArgumentParser(description=__doc__))
    gpu_count = sum(device["kind"] == "gpu" for device in programs.list_devices(options.ferry))
    results = []
    if options.transferbench:
        results += [
            compare_outputs(options.transferbench, options.drop_in / "TransferBench", f"{style} {command}".strip(),
                    lambda text: apply_rules(TRANSFERBENCH_RULES, text))
            for command, required_gpu_count in TRANSFERBENCH if required_gpu_count <= gpu_count for style in STYLES
        ]
    if options.nvbandwidth:
        results += [compare_outputs(options.nvbandwidth, options.drop_in / "nvbandwidth", command, normalize_nvbandwidth)
                    for command in NVBANDWIDTH]
    if not results:
        raise SystemExit("nothing was compared: name a peer's binary, on a machine with a GPU")
    return int(any(results))


if __name__ == "__main__":
    sys.exit(main())
