#include "measure/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/mismatch.h"
#include "pattern/pointer_chase.h"
#include "plan/format.h"

namespace ferry {
namespace {

std::uint32_t sum_word_copies(std::uint32_t word, std::uint32_t copy_count) {
    const float term = bits_to_float(word);
    if (std::isnan(term))
        throw Error(
            ErrorCode::unavailable,
            fmt::format("the fill word 0x{:08x} is a NaN, whose sums differ between processors", word),
            "choose another pattern, or one source");
    float sum = term;
    while (--copy_count > 0) sum += term;
    return float_to_bits(sum);
}

std::optional<Corruption> find_corruption(const VerifyResult& result, const char* role, Memory memory) {
    if (!result.first_mismatch) return std::nullopt;
    const Mismatch& first = *result.first_mismatch;
    // The inverse of the expected word is the poison.
    const char* cause = first.actual == ~first.expected ? "never written" : "";
    return Corruption{fmt::format("{} {} has {}", role, to_string(memory), describe_mismatch(result, cause)),
                      first, result.bad_word_count};
}

}  // namespace

Pattern Verifier::get_source_pattern(std::size_t source_index) const {
    if (request_.access != Access::bulk) return PointerChase(request_.bytes).make_pattern(request_.access);
    if (!fill_words_.empty()) {
        Pattern pattern{.kind = PatternKind::repeated,
                        .period = static_cast<std::uint32_t>(fill_words_.size())};
        std::ranges::copy(fill_words_, pattern.cycle);
        return pattern;
    }
    const bool is_summed = request_.sources.size() > 1 && !request_.destinations.empty();
    return {.kind = is_summed ? PatternKind::floats : PatternKind::bits,
            .seed = request_.seed + static_cast<std::uint32_t>(source_index)};
}

Pattern Verifier::get_expected_pattern() const {
    if (request_.sources.empty()) return {.kind = PatternKind::ramp, .seed = request_.seed};
    Pattern pattern = get_source_pattern(0);
    if (!request_.destinations.empty())
        pattern.term_count = static_cast<std::uint32_t>(request_.sources.size());
    if (pattern.kind == PatternKind::repeated && pattern.term_count > 1) {
        for (std::uint32_t& word : pattern.cycle) word = sum_word_copies(word, pattern.term_count);
    }
    return pattern;
}

void Verifier::fill_sources() const {
    for (std::size_t i = 0; const Region& source : request_.sources)
        source.fill_pattern(get_source_pattern(i++));
}

void Verifier::compute_expected_checksum() {
    if (!request_.destinations.empty() || request_.access != Access::bulk) return;
    initial_corruption_ = verify_sources(checksum_);
}

void Verifier::poison_destinations() const {
    for (const Region& destination : request_.destinations)
        destination.fill_pattern(get_expected_pattern().make_poison());
}

std::uint32_t Verifier::compute_checksum(const JobResult& job_result) const {
    const auto pass_count = static_cast<std::uint32_t>(job_result.checksum_pass_count);
    if (request_.access == Access::bulk) return checksum_ * pass_count;
    const Pattern chain = get_source_pattern(0);
    const PointerChase chase(request_.bytes);
    std::uint32_t checksum = 0;
    for (std::uint32_t pass = 0; pass < pass_count; ++pass) {
        checksum += chase.run_pass(chase.get_start_index(job_result.last_chase_pass - pass),
                                   [&](std::uint32_t index) { return get_pattern_word(chain, index); });
    }
    return checksum;
}

std::optional<Corruption> Verifier::verify_sources(std::uint32_t& checksum) const {
    for (std::size_t i = 0; i < request_.sources.size(); ++i) {
        const VerifyResult result = request_.sources[i].verify_pattern(get_source_pattern(i));
        if (result.first_mismatch) return find_corruption(result, "source", transfer_.sources[i]);
        checksum += result.checksum;
    }
    return std::nullopt;
}

std::optional<Corruption> Verifier::verify_job_result(const JobResult& job_result) const {
    if (initial_corruption_) return initial_corruption_;
    std::optional<Corruption> corruption;
    const std::uint32_t checksum = compute_checksum(job_result);
    if (request_.destinations.empty() && job_result.checksum != checksum) {
        corruption = Corruption{
            fmt::format("the checksum of the words read is wrong: expected 0x{:08x}, actual 0x{:08x}",
                        checksum, job_result.checksum)};
    }
    if (job_result.mismatch) {
        const auto& [index, result] = *job_result.mismatch;
        corruption = find_corruption(result, "destination", transfer_.destinations.at(index));
    }
    for (std::size_t i = 0; i < request_.destinations.size() && !corruption; ++i) {
        const VerifyResult result = request_.destinations[i].verify_pattern(get_expected_pattern());
        corruption = find_corruption(result, "destination", transfer_.destinations[i]);
    }
    if (!corruption || request_.sources.empty()) return corruption;
    // Verifying the sources distinguishes faulty memory from a faulty link.
    std::uint32_t source_checksum = 0;
    if (auto source_corruption = verify_sources(source_checksum)) return source_corruption;
    corruption->description += "; the source is intact";
    return corruption;
}

}  // namespace ferry
