#include "plan/sizes.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/containers.h"
#include "core/strings.h"
#include "plan/validate.h"

namespace ferry {
namespace {

Bytes parse_list_size(std::string_view text, Bytes granularity) {
    const Bytes size = parse_size(text);
    if (granularity == word_size) check_word_multiple(size);
    return size;
}

/// Returns whether the comma between `left` and `right` could be a thousands separator (8,192) or a decimal
/// comma (1,5G).
bool is_comma_ambiguous(std::string_view left, std::string_view right) {
    const std::size_t digit_count = std::min(right.find_first_not_of("0123456789"), right.size());
    const auto left_number = to_integer(left);
    if (!left_number || digit_count == 0) return false;
    if (digit_count > 1 && right.starts_with('0')) return true;
    const bool has_prefix = right.find_first_of("kmgtKMGT") != std::string_view::npos;
    const bool could_be_thousands = left.size() <= 3 && digit_count == 3;
    const bool could_be_decimal = left.size() <= 2 && has_prefix;
    if (!could_be_thousands && !could_be_decimal) return false;
    // Lists such as 256,512 and 64,1K are common, and those numbers are not.
    return !std::has_single_bit(static_cast<std::uint64_t>(*left_number)) ||
           !std::has_single_bit(parse_size(right).count);
}

void reject_ambiguous_commas(std::string_view text) {
    const std::vector<std::string_view> items = split_string(text, ',');
    for (std::size_t i = 1; i < items.size(); ++i) {
        const std::size_t dots = items[i - 1].rfind("..");
        const std::string_view left =
            trim_whitespace(items[i - 1].substr(dots == std::string_view::npos ? 0 : dots + 2));
        const std::string_view right = items[i].substr(0, items[i].find(".."));
        if (is_comma_ambiguous(left, right))
            throw Error(ErrorCode::bad_input,
                        fmt::format("{} is ambiguous: it could be one size or two",
                                    quote(fmt::format("{},{}", left, right))),
                        "write one size without a comma, such as 4096 or 1.5G; in a list, end bytes with B, "
                        "such as 100B,200B");
    }
}

bool has_unsized_transfer(const Test& test) {
    return std::ranges::contains(test.transfers, Bytes{}, &Transfer::bytes);
}

}  // namespace

std::vector<Bytes> make_size_sweep(Bytes first, Bytes last, int step_count, Bytes granularity) {
    std::vector<Bytes> sizes;
    for (Bytes power = first; power <= last; power = power * 2) {
        const Bytes step =
            std::max(granularity, round_down(power / static_cast<std::uint64_t>(step_count), granularity));
        for (Bytes size = power; size < power * 2 && size <= last; size += step) sizes.push_back(size);
    }
    return sizes;
}

std::vector<Bytes> parse_sizes(std::string_view text, int step_count, Bytes granularity) {
    reject_ambiguous_commas(text);
    std::vector<Bytes> sizes;
    for (const std::string_view item : split_string(text, ',')) {
        const std::size_t dots = item.find("..");
        Bytes first = parse_list_size(item.substr(0, dots), granularity);
        Bytes last =
            dots == std::string_view::npos ? first : parse_list_size(item.substr(dots + 2), granularity);
        if (last == Bytes{} && first == last) {
            first = 1_KiB;
            last = 512_MiB;
        }
        if (first == Bytes{} || first > last) {
            throw Error(ErrorCode::bad_input,
                        fmt::format("the range {} is empty or starts at zero", quote(item)),
                        "write the smaller size first, such as 4K..1G");
        }
        append_range(sizes, make_size_sweep(first, last, step_count, granularity));
        if (sizes.back() != last) sizes.push_back(last);
        check_plan_size(sizes.size());
    }
    return sizes;
}

Test apply_default_size(Test test, Bytes size) {
    for (Transfer& transfer : test.transfers) {
        if (transfer.bytes == Bytes{}) transfer.bytes = size;
    }
    return test;
}

void apply_sizes(Plan& plan, std::span<const Bytes> sizes) {
    std::size_t transfer_count = 0;
    for (const Test& test : plan.tests)
        transfer_count += test.transfers.size() * (has_unsized_transfer(test) ? sizes.size() : 1);
    check_plan_size(transfer_count);

    for (const Test& test : std::exchange(plan.tests, {})) {
        for (const Bytes size : has_unsized_transfer(test) ? sizes : sizes.first(1))
            plan.tests.push_back(apply_default_size(test, size));
    }
}

}  // namespace ferry
