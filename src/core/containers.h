#pragma once

#include <functional>
#include <ranges>
#include <type_traits>
#include <vector>

/// GCC 13's library has neither `append_range` nor `std::ranges::to`.
namespace ferry {

template <typename Element, std::ranges::input_range Range>
void append_range(std::vector<Element>& destination, Range&& source) {
    auto elements = std::views::common(std::forward<Range>(source));
    destination.insert(destination.end(), elements.begin(), elements.end());
}

template <std::ranges::input_range Range>
auto to_vector(Range&& source) {
    std::vector<std::ranges::range_value_t<Range>> elements;
    append_range(elements, std::forward<Range>(source));
    return elements;
}

/// Returns `projection` applied to each element of `source`, in order. It may be a pointer to a member.
template <std::ranges::input_range Range, typename Projection>
auto to_vector(Range&& source, Projection projection) {
    using Result = std::invoke_result_t<Projection&, std::ranges::range_reference_t<Range>>;
    std::vector<std::remove_cvref_t<Result>> results;
    for (auto&& element : std::forward<Range>(source))
        results.push_back(std::invoke(projection, std::forward<decltype(element)>(element)));
    return results;
}

}  // namespace ferry
