"""Runs ferry and its peers, and reads their results."""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SUITE = "nvbandwidth's whole suite (s)"
TUNED = {"GFX_BLOCK_SIZE": "512", "GFX_UNROLL": "8"}


@dataclass(frozen=True)
class ProcessResult:
    output: str
    seconds: float


def read_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--build", type=Path, default=Path("build"), help="ferry's build directory")
    parser.add_argument("--transferbench", type=Path, help="TransferBench's binary")
    parser.add_argument("--nvbandwidth", type=Path, help="nvbandwidth's binary")
    options = parser.parse_args()
    options.ferry = options.build / "ferry"
    options.drop_in = options.build / "drop-in"
    return options


def run_program(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> ProcessResult:
    start = time.perf_counter()
    process = subprocess.run(command, env={**os.environ, **(environment or {})}, capture_output=True, text=True,
                          timeout=600, check=False)
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{process.stdout}{process.stderr}")
    return ProcessResult(process.stdout, time.perf_counter() - start)


def run_plan(command: Sequence[str | Path], lines: Sequence[str], environment: Mapping[str, str] | None = None) -> ProcessResult:
    with tempfile.NamedTemporaryFile("w", suffix=".cfg") as plan:
        plan.write("".join(f"{line}\n" for line in lines))
        plan.flush()
        return run_program([*command, plan.name], environment)


def measure_ferry_rates(ferry: Path, lines: Sequence[str], options: Sequence[str]) -> list[float]:
    """Returns the GB/s of each line's only transfer, or of its total."""
    result = json.loads(run_plan([ferry, "run", "--format", "json", *options], lines).output)
    return list({row["test"]: row["bytes_per_s"] / 1e9 for table in result["tables"] for row in table["rows"]}.values())


def read_ferry_rows(ferry: Path, arguments: Sequence[str]) -> list[dict[str, Any]]:
    """Returns the rows of the command's main table."""
    rows: list[dict[str, Any]] = json.loads(run_program([ferry, *arguments, "--format", "json"]).output)["tables"][0]["rows"]
    return rows


def measure_transferbench_rates(program: Path, lines: Sequence[str], environment: Mapping[str, str]) -> list[float]:
    """Returns the GB/s of each line, which must have one executor."""
    rates = []
    for test in re.split(r"Test \d+:", run_plan([program], lines, environment).output)[1:]:
        transfers = re.findall(r"Transfer \d+ +\| *([\d.]+) GB/s", test)
        rates.append(float((transfers if len(transfers) == 1 else re.findall(r"Executor:.*?\| *([\d.]+) GB/s", test))[0]))
    return rates


def measure_nvbandwidth_suite(program: Path) -> dict[str, float]:
    """Returns each case's sum, and the time of the whole suite."""
    process = run_program([program])
    sums = re.findall(r"^SUM (\w+) ([\d.]+)", process.output, re.MULTILINE)
    metrics = {name + (" (ns)" if "latency" in name else ""): float(value) for name, value in sums}
    return metrics | {SUITE: process.seconds}


def measure_baseline_rate(baseline: Path, arguments: Sequence[str]) -> float:
    return float(run_program([baseline, *arguments]).output) / 1e9


def list_devices(ferry: Path) -> list[dict[str, Any]]:
    device_records: list[dict[str, Any]] = json.loads(run_program([ferry, "--dry-run", "--format", "json"]).output)["machine"]["devices"]
    return device_records
