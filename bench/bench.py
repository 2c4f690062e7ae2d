"""Times ferry beside its peers, in alternating order, and prints each comparison with the worst gap first."""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import programs
from cases import Case, list_gpu_cases, list_host_cases, list_wide_cases

Metrics = dict[str, float]
Samples = dict[str, dict[str, list[float]]]  # by row, then by program
# A shortfall that the printed ratio cannot show.
RATIO_RESOLUTION = 0.005


@dataclass(frozen=True)
class Measurement:
    """A program, and how to get its metrics by row."""

    program: str
    measure: Callable[[], Metrics]


def measure_in_batches(cases: Sequence[Case], measure_rates: Callable[[list[str], Case], list[float]]) -> Metrics:
    """Cases with the same settings share a process. `measure_rates` is given their lines, and the first of them."""
    batches: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        batches[case.offset, case.options].append(case)
    return {case.label: rate for batch in batches.values()
            for case, rate in zip(batch, measure_rates([case.line for case in batch], batch[0]), strict=True)}


def list_rate_measurements(options: argparse.Namespace, cases: Sequence[Case]) -> Iterator[Measurement]:
    def measure_ferry(lines: list[str], case: Case) -> list[float]:
        return programs.measure_ferry_rates(options.ferry, lines, ["--offset", str(case.offset), *case.options])

    def measure_peer(selected: Sequence[Case], environment: dict[str, str]) -> Metrics:
        return measure_in_batches([case for case in selected if case.has_peer], lambda lines, case: programs.measure_transferbench_rates(
            options.transferbench, lines, environment | {"BYTE_OFFSET": str(case.offset)}))

    def measure_baselines(selected: Sequence[Case]) -> Metrics:
        program = options.build / "ferry_baseline"
        return {c.label: programs.measure_baseline_rate(program, [c.baseline, c.size, str(c.worker_count)]) for c in selected}

    yield Measurement("ferry", partial(measure_in_batches, cases, measure_ferry))
    yield Measurement("memcpy", partial(measure_baselines, [case for case in cases if case.baseline == "memcpy"]))
    yield Measurement("cudaMemcpy", partial(measure_baselines, [case for case in cases if case.baseline not in ("", "memcpy")]))
    if options.transferbench:
        yield Measurement("TransferBench", partial(measure_peer, cases, {}))
        yield Measurement("TransferBench, tuned", partial(measure_peer, [c for c in cases if "->G0->" in c.route], programs.TUNED))


TWENTY_TRANSFERS = "20 transfers of 256M (s)"
DROP_IN = "the same file through the drop-in (s)"
CHECK = "ferry check (s)"
PRESET = "the p2p preset at 16M, through the drop-in (s)"


def list_time_measurements(options: argparse.Namespace, sm_count: int) -> Iterator[Measurement]:
    """Each value is the time of the whole process, start-up and verification included."""
    yield Measurement("ferry", lambda: {CHECK: programs.run_program([options.ferry, "check"]).seconds})
    if not sm_count:
        return
    routes = ["C0->D0->G0 1", "G0->D0->C0 1", "C0->G0->G0 8", "G0->G0->C0 8", f"G0->G0->G0 {sm_count}"]
    plan_lines = [f"-1 ({route} 256M)" for route in routes * 4]
    yield Measurement("ferry", lambda: {TWENTY_TRANSFERS: programs.run_plan([options.ferry, "run"], plan_lines).seconds})
    yield Measurement("ferry", lambda: {DROP_IN: programs.run_plan([options.drop_in / "TransferBench"], plan_lines).seconds})
    if options.transferbench:
        yield Measurement("TransferBench",
                    lambda: dict.fromkeys([TWENTY_TRANSFERS, DROP_IN], programs.run_plan([options.transferbench], plan_lines).seconds))


def list_command_measurements(options: argparse.Namespace, sm_count: int) -> Iterator[Measurement]:
    def time_command(*command: str | Path) -> float:
        return programs.run_program(command).seconds

    for command in ["doctor", "topo", "latency", "effects", "window host", "preset p2p", "check --format html"]:
        yield Measurement("ferry", partial(lambda arguments: {f"ferry {arguments} (s)": time_command(options.ferry, *arguments.split())}, command))
    if sm_count:
        yield Measurement("ferry", lambda: {PRESET: time_command(options.drop_in / "TransferBench", "p2p", "16M")})
    if sm_count and options.transferbench:
        yield Measurement("TransferBench", lambda: {PRESET: time_command(options.transferbench, "p2p", "16M")})


def list_fleet_measurements(options: argparse.Namespace) -> Iterator[Measurement]:
    def time_merge() -> Metrics:
        result = json.loads(programs.run_program([options.ferry, "--sim", "node8", "--format", "json"]).output)
        result["machine"]["host"] = "@HOST@"
        text = json.dumps(result, separators=(",", ":"))
        with tempfile.TemporaryDirectory() as directory:
            for host in range(10_000):
                Path(directory, f"{host}.json").write_text(text.replace("@HOST@", f"node{host}"))
            return {"merging 10,000 copies of a simulated result (s)":
                    programs.run_program([options.ferry, "report", directory, "--format", "html"]).seconds}

    yield Measurement("ferry", time_merge)


def list_nvbandwidth_measurements(options: argparse.Namespace, sm_count: int) -> Iterator[Measurement]:
    if sm_count:
        yield Measurement("ferry", partial(programs.measure_nvbandwidth_suite, options.drop_in / "nvbandwidth"))
    if sm_count and options.nvbandwidth:
        yield Measurement("nvbandwidth", partial(programs.measure_nvbandwidth_suite, options.nvbandwidth))


LATENCY_ROWS = {(direction, percentile): f"4 KiB {direction}, {percentile} (ns)" for direction in ("h2d", "d2h") for percentile in ("p50", "p99")}
STREAM_ROWS = {direction: f"verified stream, {direction}" for direction in ("h2d", "d2h")}


def list_realtime_measurements(options: argparse.Namespace, sm_count: int) -> Iterator[Measurement]:
    def measure_latency(method: str) -> Metrics:
        rows = programs.read_ferry_rows(options.ferry, ["latency", "--device", "gpu", "--sizes", "4096", "--samples", "20000",
                                                   "--paths", f"{method}-h2d,{method}-d2h"])
        return {LATENCY_ROWS[row["path"][-3:], percentile]: row[f"{percentile}_ns"] for row in rows for percentile in ("p50", "p99")}

    def measure_streams(scheme: str) -> Metrics:
        command = ["stream", "--duration", "1s", "--scheme", scheme, "--direction"]
        return {row: programs.read_ferry_rows(options.ferry, [*command, direction])[0]["bytes_per_s"] / 1e9
                for direction, row in STREAM_ROWS.items()}

    if sm_count:
        yield Measurement("ferry", partial(measure_latency, "resident"))
        yield Measurement("copy and synchronize", partial(measure_latency, "memcpy"))
        yield Measurement("ferry", partial(measure_streams, "ring"))
        yield Measurement("cudaMemcpy", lambda: {row: programs.measure_baseline_rate(options.build / "ferry_baseline", [direction, "256M"])
                                           for direction, row in STREAM_ROWS.items()})
        yield Measurement("two buffers", partial(measure_streams, "two-buffer"))


def list_window_measurements(options: argparse.Namespace) -> Iterator[Measurement]:
    def run_window() -> list[dict[str, Any]]:
        return programs.read_ferry_rows(options.ferry, ["window", "host", "--threads", "1", "--passes", "11", "--budget", "1s"])

    def get_row_name(row: dict[str, Any]) -> str:
        return f"2M window, {row['access']}"

    def measure_ferry() -> Metrics:
        rows = run_window()
        return {get_row_name(row): row["bytes_per_s"] / 1e9 for row in rows if not row["streaming"]} | {
            copy: max(row["copy_bytes_per_s"] for row in rows) / 1e9}

    copy = "2M window, the best width's copy"
    baseline = options.build / "ferry_baseline"
    plain = [row for row in run_window() if not row["streaming"]]
    yield Measurement("ferry", measure_ferry)
    yield Measurement("a plain loop", lambda: {get_row_name(row): programs.measure_baseline_rate(baseline, [row["op"], "2M", str(row["width"])])
                                         for row in plain})
    yield Measurement("memcpy", lambda: {copy: programs.measure_baseline_rate(baseline, ["memcpy", "2M", "1"])})


def run_rounds(measurements: Sequence[Measurement], rounds: int) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for round_index in range(rounds):
        print(f"round {round_index + 1} of {rounds}", file=sys.stderr)
        for measurement in measurements if round_index % 2 == 0 else reversed(measurements):
            for row, value in measurement.measure().items():
                samples[row][measurement.program].append(value)
    return samples


def print_table(samples: Samples, targets: dict[tuple[str, str], float]) -> None:
    """Values are medians. One that misses its target by less than the range of the peer's runs is level."""
    lines: list[tuple[float, str]] = []
    for row, by_program in samples.items():
        ferry_median = statistics.median(by_program.pop("ferry"))
        if not by_program:
            lines.append((float("inf"), f"| {row} | {ferry_median:.4g} | none | | | | | |"))
        for peer, runs in by_program.items():
            peer_median = statistics.median(runs)
            spread = (max(runs) - min(runs)) / peer_median
            ratio = peer_median / ferry_median if row.endswith(("(s)", "(ns)")) else ferry_median / peer_median
            target = targets.get((row, peer), 1.0)
            verdict = "met" if ratio >= target else "level" if ratio >= target * (1 - max(spread, RATIO_RESOLUTION)) else "MISSED"
            lines.append((ratio / target, f"| {row} | {ferry_median:.4g} | {peer} | {peer_median:.4g} | {spread:.1%} | {ratio:.2f}x"
                                          f" | {target:g}x | {verdict} |"))
    print("| work (GB/s unless marked) | ferry | peer | peer's | its spread | ratio | target | |")
    print("|---|--:|---|--:|--:|--:|--:|---|")
    print("\n".join(line for _, line in sorted(lines)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", action="append", help="run this part",
                        choices=["rates", "wide", "times", "commands", "nvbandwidth", "realtime", "window", "fleet"])
    options = programs.read_options(parser)

    devices = programs.list_devices(options.ferry)
    sm_count = next((device["processors"] for device in devices if device["kind"] == "gpu"), 0)
    cases = list_host_cases(devices[0]["processors"]) + (list_gpu_cases(sm_count) if sm_count else [])
    wide = list_wide_cases(devices[0]["processors"], sm_count)
    targets = {(case.label, "TransferBench"): case.target for case in cases}
    targets |= {(case.label, "cudaMemcpy"): case.baseline_target for case in wide}
    targets |= {(TWENTY_TRANSFERS, "TransferBench"): 6, (DROP_IN, "TransferBench"): 5, (programs.SUITE, "nvbandwidth"): 5}
    targets |= {(LATENCY_ROWS[direction, "p50"], "copy and synchronize"): 2 for direction in STREAM_ROWS}
    targets |= {(row, "cudaMemcpy"): 0.85 for row in STREAM_ROWS.values()} | {(STREAM_ROWS["h2d"], "two buffers"): 8}
    parts = {"rates": list_rate_measurements(options, cases), "times": list_time_measurements(options, sm_count),
             "nvbandwidth": list_nvbandwidth_measurements(options, sm_count), "realtime": list_realtime_measurements(options, sm_count),
             "window": list_window_measurements(options), "wide": list_rate_measurements(options, wide),
             "commands": list_command_measurements(options, sm_count), "fleet": list_fleet_measurements(options)}
    metrics = run_rounds([measurement for part in options.only or parts for measurement in parts[part]], options.rounds)
    for device in devices:
        print(f"{device['label']}: {device['description']}")
    print()
    print_table(metrics, targets)


if __name__ == "__main__":
    main()
