#pragma once

#include <cstdint>
#include <optional>

#include "measure/result.h"
#include "pattern/pattern.h"

namespace ferry {

/// Fills one transfer's memory, and verifies it after the transfer.
class Verifier {
public:
    /// Sources repeat `fill_words` or, if that is empty, hold the pattern of `request.seed` plus their index.
    Verifier(Transfer transfer, TransferRequest request, std::vector<std::uint32_t> fill_words)
        : transfer_(std::move(transfer)), request_(std::move(request)), fill_words_(std::move(fill_words)) {}

    void fill_sources() const;
    /// For a transfer without a destination, which is verified by the checksum of the words read.
    void compute_expected_checksum();
    void poison_destinations() const;
    [[nodiscard]] std::optional<Corruption> verify_job_result(const JobResult& job_result) const;
    /// Returns the correct content of the destinations or, if there are none, of the first source.
    [[nodiscard]] Pattern get_expected_pattern() const;

private:
    [[nodiscard]] Pattern get_source_pattern(std::size_t source_index) const;
    [[nodiscard]] std::uint32_t compute_checksum(const JobResult& job_result) const;
    /// Adds the checksums of the sources to `checksum`.
    [[nodiscard]] std::optional<Corruption> verify_sources(std::uint32_t& checksum) const;

    Transfer transfer_;
    TransferRequest request_;
    std::vector<std::uint32_t> fill_words_;
    std::uint32_t checksum_ = 0;
    std::optional<Corruption> initial_corruption_;
};

}  // namespace ferry
