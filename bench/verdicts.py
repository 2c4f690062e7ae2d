"""Counts how often `ferry check --baseline` fails on this machine as it is, and against baselines that it cannot meet."""

import argparse
import json
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def is_gpu_memory(row: Row) -> bool:
    return row["group"] == "gpu" and "peer" not in row


def is_h2d_dma(row: Row) -> bool:
    return bool(row["path"] == "host to GPU, DMA")


def scale_baseline(source: Path, destination: Path, is_selected: Callable[[Row], bool], factor: float) -> bool:
    """Returns False if `source` has no row to scale."""
    result = json.loads(source.read_text())
    rows = [row for row in result["tables"][0]["rows"] if is_selected(row) and "bytes_per_s" in row]
    for row in rows:
        row["bytes_per_s"] *= factor
    destination.write_text(json.dumps(result))
    return bool(rows)


def run_check(ferry: Path, output: Path, arguments: list[str]) -> str:
    """Returns the verdict."""
    process = subprocess.run([str(ferry), "check", "-o", str(output), *arguments], capture_output=True, text=True,
                             timeout=600, check=False)
    if process.returncode not in (0, 1):
        raise SystemExit(f"ferry check exited with {process.returncode}:\n{process.stderr}")
    return str(json.loads(output.read_text())["verdict"])


def count_verdicts(ferry: Path, baseline: Path, name: str, run_count: int) -> None:
    start = time.perf_counter()
    outputs = [baseline.with_name(f"{baseline.stem}-{index}.json") for index in range(run_count)]
    verdicts = Counter(run_check(ferry, output, ["--baseline", str(baseline)]) for output in outputs)
    seconds_per_run = (time.perf_counter() - start) / max(1, run_count)
    print(f"| {name} | {run_count} | {verdicts['ok']} | {verdicts['warn']} | {verdicts['fail']} | {seconds_per_run:.1f} |",
          flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ferry", type=Path, default=Path("build/ferry"))
    parser.add_argument("--healthy-runs", type=int, default=40)
    parser.add_argument("--regression-runs", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="an empty directory for every run's result")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory: Path = options.keep or Path(temporary_directory)
        baseline = directory / "healthy.json"
        run_check(options.ferry, baseline, [])
        print("| baseline | runs | OK | WARN | FAIL | seconds a run |\n|---|--:|--:|--:|--:|--:|")
        count_verdicts(options.ferry, baseline, "one healthy run", options.healthy_runs)
        for stem, name, is_selected, factor in [("memory", "GPU memory 15% higher", is_gpu_memory, 1.15),
                                                ("dma", "H2D DMA 50% higher", is_h2d_dma, 1.5)]:
            scaled = directory / f"{stem}.json"
            if scale_baseline(baseline, scaled, is_selected, factor):
                count_verdicts(options.ferry, scaled, name, options.regression_runs)


if __name__ == "__main__":
    main()
