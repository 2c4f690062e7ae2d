#include "core/effect.h"

#include <fmt/format.h>

#include <algorithm>

#include "ferry/error.h"

namespace ferry {

PredictionFunction make_cache_level_prediction(std::vector<double> working_sets,
                                               std::vector<double> cache_sizes) {
    // Near a cache's size, some loads hit and some miss, so the level is undefined.
    const auto get_level = [caches = std::move(cache_sizes)](double size) {
        const auto is_near = [&](double cache) { return size > cache / 3 && size < cache * 4; };
        const auto level = std::ranges::count_if(caches, [&](double cache) { return cache < size; });
        return std::ranges::any_of(caches, is_near) ? std::nullopt : std::optional(level);
    };
    return [sizes = std::move(working_sets), get_level](double size, const CostFunction& measured) {
        const auto first = std::ranges::find(sizes, get_level(size), get_level);
        if (!get_level(size) || first == sizes.end() || *first == size) return std::optional<double>();
        return std::optional(measured(*first) / measured(sizes.front()));
    };
}

void verify_result(unsigned long long actual, unsigned long long expected) {
    if (actual == expected) return;
    throw Error(ErrorCode::corrupt,
                fmt::format("wrong result: expected {:#x}, actual {:#x}", expected, actual));
}

}  // namespace ferry
