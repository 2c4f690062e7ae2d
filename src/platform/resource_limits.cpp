#include "platform/resource_limits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <new>
#include <system_error>
#include <vector>

#include "ferry/units.h"

namespace ferry {
namespace {

std::string list_limits(bool includes_threads) {
    std::vector<std::string> limits;
    rlimit limit{};
    const auto is_limited = [&](auto resource) {
        return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    };
    if (is_limited(RLIMIT_AS))
        limits.push_back(fmt::format("ulimit -v (address space, now {})", to_string(Bytes{limit.rlim_cur})));
    if (is_limited(RLIMIT_DATA))
        limits.push_back(fmt::format("ulimit -d (data segment, now {})", to_string(Bytes{limit.rlim_cur})));
    if (includes_threads && is_limited(RLIMIT_NPROC))
        limits.push_back(fmt::format("ulimit -u (threads, now {})", limit.rlim_cur));
    limits.emplace_back(includes_threads ? "the control group's pids.max" : "the job's memory limit");
    return fmt::format("raise {}", fmt::join(limits, ", or "));
}

}  // namespace

Error convert_to_error(const std::exception& exception) {
    if (const auto* error = dynamic_cast<const Error*>(&exception)) return *error;
    const auto* system = dynamic_cast<const std::system_error*>(&exception);
    const std::error_code code = system == nullptr ? std::error_code() : system->code();
    // pthread_create reports both causes as EAGAIN.
    if (code == std::errc::resource_unavailable_try_again)
        return {ErrorCode::unavailable,
                "cannot create a thread: no memory is left for its stack, or the thread limit is reached",
                list_limits(true)};
    if (code == std::errc::not_enough_memory || dynamic_cast<const std::bad_alloc*>(&exception) != nullptr)
        return {ErrorCode::unavailable, "out of memory", list_limits(false)};
    return {ErrorCode::failed, exception.what()};
}

}  // namespace ferry
