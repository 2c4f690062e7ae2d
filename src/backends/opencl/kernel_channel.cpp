#include <fmt/format.h>

#include "backends/opencl/stream_channel.h"
#include "pattern/stream_words.h"

#define FERRY_QUOTE(...) #__VA_ARGS__
#define FERRY_STRINGIFY(...) FERRY_QUOTE(__VA_ARGS__)

namespace ferry::opencl {
namespace {

constexpr Bytes stream_status_size{sizeof(StreamStatus)};

constexpr const char* stream_kernels = R"(
typedef struct { ulong block_index, offset, expected, actual, bad_word_count; } BadBlock;
typedef struct { uint signature, read_count, ok_count, bad_count; BadBlock records[MAX_RECORD_COUNT]; } Status;

ulong get_stream_word(ulong word, uint is_random) {
    MAKE_WORD
    return word;
}

kernel void fill_batch(global ulong* words, global Status* status, ulong first_block, uint words_per_block, uint is_random, uint acknowledged_bad_count) {
    const ulong start = get_group_id(0) * (ulong)words_per_block;
    for (uint i = get_local_id(0); i < words_per_block; i += get_local_size(0)) {
        words[start + i] = get_stream_word(first_block * words_per_block + start + i, is_random);
    }
    if (get_global_id(0) == 0) status->signature = RESPONSE_SIGNATURE;
}

kernel void verify_batch(global const ulong* words, global Status* status, ulong first_block, uint words_per_block, uint is_random, uint acknowledged_bad_count) {
    local uint first_bad_index, bad_word_count;
    if (get_local_id(0) == 0) {
        first_bad_index = UINT_MAX;
        bad_word_count = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    global const ulong* block = words + get_group_id(0) * (ulong)words_per_block;
    const ulong block_index = first_block + get_group_id(0);
    uint item_first_bad_index = UINT_MAX, item_bad_count = 0;
    for (uint i = get_local_id(0); i < words_per_block; i += get_local_size(0)) {
        if (block[i] != get_stream_word(block_index * words_per_block + i, is_random) && item_bad_count++ == 0) item_first_bad_index = i;
    }
    if (item_bad_count > 0) {
        atomic_min(&first_bad_index, item_first_bad_index);
        atomic_add(&bad_word_count, item_bad_count);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (get_global_id(0) == 0) status->signature = RESPONSE_SIGNATURE;
    if (get_local_id(0) == 0) {
        atomic_inc(&status->read_count);
        const uint slot = atomic_inc(bad_word_count == 0 ? &status->ok_count : &status->bad_count) - acknowledged_bad_count;
        if (bad_word_count > 0 && slot < MAX_RECORD_COUNT) {
            const BadBlock record = {block_index, 8 * (ulong)first_bad_index, get_stream_word(block_index * words_per_block + first_bad_index, is_random), block[first_bad_index], bad_word_count};
            status->records[slot] = record;
        }
    }
}
)";

std::string make_stream_source() {
    return fmt::format("#define MAX_RECORD_COUNT {}\n#define RESPONSE_SIGNATURE {}\n#define MAKE_WORD {}\n{}",
                       StreamStatus::max_record_count, StreamStatus::response_signature,
                       FERRY_STRINGIFY(FERRY_MAKE_STREAM_WORD(word, is_random)), stream_kernels);
}

/// Enqueues one copy for each batch, and one kernel that generates or verifies it.
class OpenClKernelChannel final : public OpenClStreamChannel {
public:
    OpenClKernelChannel(OpenClContext& context, const StreamConfig& config, std::size_t channel_index)
        : OpenClStreamChannel(context, context.make_queue(), config, channel_index, stream_status_size),
          is_to_host_(config.direction == Direction::to_host),
          kernel_(context.create_kernel(make_stream_source(), is_to_host_ ? "fill_batch" : "verify_batch")),
          status_buffer_(context.allocate_buffer(stream_status_size, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                                 new (host_status_) StreamStatus)),
          group_size_(context.is_cpu()
                          ? 1
                          : kernel_.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(context.get_device())) {}

    void start_batch(const Batch& batch) override {
        cl::Event last_event = is_to_host_ ? cl::Event() : enqueue_copy(batch, false);
        if (batch.block_count > 0) {
            set_arguments(kernel_, device_buffer_, status_buffer_, cl_ulong{batch.first_block},
                          batch.words_per_block, static_cast<cl_uint>(batch.pattern == StreamPattern::random),
                          batch.acknowledged_bad_count);
            last_event = enqueue_kernel(queue_, kernel_, batch.block_count, group_size_);
        }
        const cl::Event copy_event = is_to_host_ ? enqueue_copy(batch, true) : cl::Event();
        if (copy_event() != nullptr) last_event = copy_event;
        if (batch.needs_status)
            last_event = enqueue_read(queue_, status_buffer_, {{}, stream_status_size}, host_status_);
        flush_queue(last_event);
    }

    [[nodiscard]] const StreamStatus& get_status() const override {
        return *static_cast<const StreamStatus*>(host_status_);
    }

private:
    bool is_to_host_;
    cl::Kernel kernel_;
    cl::Buffer status_buffer_;
    std::size_t group_size_;
};

}  // namespace

StreamChannels make_kernel_channels(OpenClContext& context, const StreamConfig& config) {
    return make_channels<OpenClKernelChannel>(context, config);
}

}  // namespace ferry::opencl
