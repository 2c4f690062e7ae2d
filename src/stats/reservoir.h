#pragma once

#include <cstddef>
#include <random>
#include <utility>
#include <vector>

namespace ferry {

/// Selects a uniform subset of a stream of any length. Several series can share one selection.
class Reservoir {
public:
    // NOLINTNEXTLINE(cert-msc*,*-generator-seed): the sequence need only be independent of the data
    explicit Reservoir(std::size_t capacity) : capacity_(capacity) {}

    /// Decides whether the stream's next element is retained, and which one it replaces.
    void advance() {
        index_ = count_ < capacity_ ? count_ : std::uniform_int_distribution<std::size_t>(0, count_)(random_);
        ++count_;
    }

    /// Applies the last `advance` to one series. Order is preserved until the capacity is reached.
    template <typename Element>
    void store(std::vector<Element>& series, Element element) const {
        if (index_ >= capacity_) return;
        if (index_ == series.size()) series.emplace_back();
        series[index_] = std::move(element);
    }

private:
    std::size_t capacity_;
    std::size_t count_ = 0;
    std::size_t index_ = 0;
    std::mt19937_64 random_;
};

}  // namespace ferry
