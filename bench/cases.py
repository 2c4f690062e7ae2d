"""The transfers that the benchmark times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    name: str
    route: str
    worker_count: int
    size: str
    target: float = 1.0  # ferry's rate divided by that of TransferBench with default settings
    baseline: str = ""
    baseline_target: float = 1.0
    copy_count: int = 1  # concurrent transfers; the result is their total
    offset: int = 0
    options: tuple[str, ...] = ()  # passed to ferry
    has_peer: bool = True  # TransferBench cannot stage, needs minutes for gigabytes, and its kernels fail at odd offsets

    @property
    def line(self) -> str:
        return f"-{self.copy_count}" + f" ({self.route} {self.worker_count} {self.size})" * self.copy_count

    @property
    def label(self) -> str:
        return f"{self.name}, {self.size}"


def list_host_cases(cpu_count: int) -> list[Case]:
    thread_count = min(4, cpu_count)
    return [
        Case(f"CPU copy, {thread_count} threads", "C0->C0->C0", thread_count, "256M", baseline="memcpy"),
        Case(f"CPU read, {thread_count} threads", "C0->C0->N0", thread_count, "256M", 2),
        Case(f"CPU read, {thread_count} threads", "C0->C0->N0", thread_count, "1G", 2),
        Case(f"CPU sum of two, {thread_count} threads", "C0C0->C0->C0", thread_count, "256M", 2),
        Case("CPU copy, 1 thread", "C0->C0->C0", 1, "3000K", baseline="memcpy"),
    ]


def list_gpu_cases(sm_count: int) -> list[Case]:
    return [
        Case("kernel copy, all SMs", "G0->G0->G0", sm_count, "256M", 2),
        Case("kernel copy, all SMs", "G0->G0->G0", sm_count, "1G"),
        Case("kernel copy, all SMs", "G0->G0->G0", sm_count, "1000004"),
        Case("kernel copy, 32 SMs", "G0->G0->G0", 32, "256M", 2),
        Case("kernel copy, 32 SMs", "G0->G0->G0", 32, "1G", 2),
        Case("kernel copy, 8 SMs", "G0->G0->G0", 8, "256M"),
        Case("kernel copy, 1 SM", "G0->G0->G0", 1, "256M"),
        Case("kernel read, all SMs", "G0->G0->N0", sm_count, "256M", 2),
        Case("kernel read, all SMs", "G0->G0->N0", sm_count, "1G"),
        Case("kernel read, 1 SM", "G0->G0->N0", 1, "256M"),
        Case("kernel write, all SMs", "N0->G0->G0", sm_count, "256M", 2),
        Case("kernel write, all SMs", "N0->G0->G0", sm_count, "1G"),
        Case("kernel sum of 3 to 2, 24 SMs", "G0G0G0->G0->G0G0", 24, "100M"),
        Case("H2D, 1 SM", "C0->G0->G0", 1, "256M"),
        Case("H2D, copy engine", "C0->D0->G0", 1, "256M", baseline="h2d"),
        Case("D2H, copy engine", "G0->D0->C0", 1, "256M", baseline="d2h"),
        Case("D2D, copy engine", "G0->D0->G0", 1, "256M", baseline="d2d"),
    ]


def list_wide_cases(cpu_count: int, sm_count: int) -> list[Case]:
    """Returns sizes and shapes that nothing was tuned to."""
    thread_count = min(3, cpu_count)
    host = [
        Case("CPU copy, 1 thread", "C0->C0->C0", 1, "4K"),
        Case(f"CPU copy, {thread_count} threads, offset 12", "C0->C0->C0", thread_count, "77777780", baseline="memcpy", offset=12),
        Case(f"CPU sum of 8, {thread_count} threads", "C0" * 8 + "->C0->C0", thread_count, "24M"),
        Case(f"CPU copy to 8, {thread_count} threads", "C0->C0->" + "C0" * 8, thread_count, "24M"),
    ]
    staged = ("--kernel", "staged")
    opencl = ("--device", "opencl")
    gpu = [
        Case("kernel copy, 4 SMs", "G0->G0->G0", 4, "4K"),
        Case("kernel copy, all SMs", "G0->G0->G0", sm_count, "8G", baseline="d2d", has_peer=False),
        Case("kernel copy, 50 SMs", "G0->G0->G0", 50, "77777780"),
        Case("kernel copy, 50 SMs, offset 12", "G0->G0->G0", 50, "77777780", offset=12, has_peer=False),
        Case("kernel sum of 8, all SMs", "G0" * 8 + "->G0->G0", sm_count, "48M"),
        Case("kernel copy to 8, all SMs", "G0->G0->" + "G0" * 8, sm_count, "48M"),
        Case("64 kernel copies, 2 SMs each", "G0->G0->G0", 2, "4M", copy_count=64),
        Case("kernel copy of managed memory, 50 SMs", "M0->G0->M0", 50, "100M"),
        Case("D2H, 6 SMs, offset 12", "G0->G0->C0", 6, "30000004", offset=12, has_peer=False),
        Case("H2D, copy engine", "C0->D0->G0", 1, "4K"),
        Case("H2D, copy engine", "C0->D0->G0", 1, "3000004", baseline="h2d"),
        Case("H2D pageable, by the driver", "U0->D0->G0", 1, "100M", baseline="p2d", has_peer=False),
        *(Case(f"{name}, staged", route, 1, size, baseline=baseline, baseline_target=2, options=staged, has_peer=False)
          for name, route, baseline in [("H2D pageable", "U0->D0->G0", "p2d"), ("D2H pageable", "G0->D0->U0", "d2p")]
          for size in ("20000004", "256M")),
        Case("OpenCL H2D", "C0->D0->G0", 1, "256M", baseline="h2d", options=opencl, has_peer=False),
        Case("OpenCL kernel copy, all SMs", "G0->G0->G0", sm_count, "256M", options=opencl),
    ]
    return host + (gpu if sm_count else [])
