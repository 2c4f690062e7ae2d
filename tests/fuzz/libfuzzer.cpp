// The entry points of libFuzzer. FERRY_FUZZ names the target, and the last argument is its corpus.

#include <cstdint>
#include <cstdlib>

#include "ferry/error.h"
#include "fuzz/targets.h"
#include "platform/files.h"

namespace {

const ferry::test::FuzzTarget& get_target() {
    const char* name = std::getenv("FERRY_FUZZ");  // NOLINT(concurrency-mt-unsafe)
    static const ferry::test::FuzzTarget selected_target =
        ferry::test::make_fuzz_target(name == nullptr ? "plan" : name);
    return selected_target;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argument_count, char*** arguments) {
    const ferry::Path corpus = (*arguments)[*argument_count - 1];
    if (std::filesystem::exists(corpus)) return 0;
    std::filesystem::create_directories(corpus);
    for (int index = 0; const std::string& seed : get_target().seeds)
        ferry::write_file_atomically(corpus / std::to_string(index++), seed);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
    get_target().process_input({reinterpret_cast<const char*>(data), size});
    return 0;
} catch (const ferry::Error&) {
    return 0;
}
