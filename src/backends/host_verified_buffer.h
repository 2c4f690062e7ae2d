#pragma once

#include <functional>
#include <memory>

#include "core/buffer.h"
#include "core/partition.h"

namespace ferry {

/// Memory of a device that cannot run ferry's kernels. The host fills and verifies it in chunks.
class HostVerifiedBuffer : public Buffer {
public:
    /// `allocation` owns the device memory, and is the object of the buffer's `OpaqueHandle`. `staging` is
    /// page-aligned host memory of `get_staging_size(size)` bytes that the device can access.
    HostVerifiedBuffer(Device& owner, Bytes size, const std::shared_ptr<const void>& allocation,
                       std::shared_ptr<void> staging);
    ~HostVerifiedBuffer() override;

    static Bytes get_staging_size(Bytes size);

    void fill_range(Range range, const Pattern& pattern) final;
    VerifyResult verify_range(Range range, const Pattern& pattern) final;

private:
    /// `source` and `destination` have the same offset within a page, which some DMA engines require.
    virtual void upload_range(const void* source, Range destination) = 0;
    virtual void download_range(Range source, void* destination) = 0;

    /// Calls `visit` with each chunk's words within `range`, its range in the buffer, and its staging memory.
    void for_each_chunk(Range range,
                        const std::function<void(WordRange, Range, std::uint32_t*)>& visit) const;

    std::shared_ptr<void> staging_;
};

}  // namespace ferry
