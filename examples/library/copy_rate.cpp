// Times a copy in host memory by one thread and by two, and prints the verified rates.

#include <ferry/ferry.h>

#include <iostream>

int main() try {
    using namespace ferry;
    const Memory node{MemoryKind::pinned, 0};
    Plan plan = read_plan("1 1 (C0->C0->C0)");
    plan.tests.push_back(
        {{{.sources = {node}, .engine = {EngineKind::cpu, 0}, .destinations = {node}, .workers = 2}}});

    const Report report = run(plan, {.size = 16_MiB});
    for (const Record& row : report.tables.front().rows) {
        std::cout << "workers: " << row.number("workers").value_or(0) << ", " << row.text("status");
        if (const auto rate = row.number("bytes_per_s")) std::cout << ", " << to_string(Bandwidth{*rate});
        std::cout << '\n';
    }
    return report.verdict() == Verdict::fail ? 1 : 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
}
