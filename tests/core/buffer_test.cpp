#include <sys/mman.h>

#include "support/errors.h"
#include "support/machines.h"
#include "support/test_backend.h"

namespace ferry::test {
namespace {

bool is_page_mapped(void* page) { return msync(page, 1, MS_ASYNC) == 0; }

class BufferTest : public testing::Test {
protected:
    [[nodiscard]] std::unique_ptr<Buffer> allocate_host_buffer() const {
        return machine_.get_node(0).allocate_buffer(MemoryKind::pageable, 4_KiB);
    }

    /// Registers `buffer` with `device` as its own driver, and logs each event in `events_`.
    const Registration& register_buffer(Buffer& buffer, const Device& device) {
        return buffer.get_registration(&device, [&] {
            const std::string label = get_label(device.get_info());
            events_.push_back("register " + label);
            const auto unregister = [this, label](void* address) {
                events_.push_back((is_page_mapped(address) ? "unregister " : "unmapped before unregister ") +
                                  label);
            };
            return Registration{{buffer.get_words(), unregister}, {device.get_health()}};
        });
    }

    /// Destroys `buffer`, and returns whether its memory is still mapped.
    static bool is_leaked(std::unique_ptr<Buffer> buffer) {
        void* const page = buffer->get_words();
        buffer.reset();
        return is_page_mapped(page);
    }

    Machine machine_ = open_host_machine();
    Device& gpu_ = add_test_device(machine_, DeviceKind::gpu);
    Device& card_ = add_test_device(machine_, DeviceKind::card);
    std::vector<std::string> events_;
};

TEST_F(BufferTest, KeepsOneRegistrationPerDriverAndReleasesThemBeforeMemory) {
    auto buffer = allocate_host_buffer();
    const Registration* first = &register_buffer(*buffer, gpu_);
    EXPECT_NE(&register_buffer(*buffer, card_), first);
    EXPECT_EQ(&register_buffer(*buffer, gpu_), first);
    EXPECT_THAT(std::exchange(events_, {}), ElementsAre("register GPU 0", "register card 0"));
    EXPECT_FALSE(is_leaked(std::move(buffer)));
    EXPECT_THAT(events_, testing::UnorderedElementsAre("unregister GPU 0", "unregister card 0"));
}

TEST_F(BufferTest, TakesOnlyPinnedMemoryFromDriverAndReturnsIt) {
    const std::shared_ptr<void> memory = std::make_shared<std::array<std::uint32_t, 1024>>();
    NumaNode& node = machine_.get_node(0);
    node.set_pinned_allocator([&](Bytes /*size*/) { return std::shared_ptr(memory); });
    EXPECT_NE(allocate_host_buffer()->get_words(), memory.get());
    auto buffer = node.allocate_buffer(MemoryKind::pinned, 4_KiB);
    EXPECT_EQ(buffer->get_words(), memory.get());
    EXPECT_THAT(buffer->get_placement().description, StartsWith("pinned"));
    buffer.reset();
    EXPECT_EQ(memory.use_count(), 1);
}

TEST_F(BufferTest, RetriesRegistrationThatFailed) {
    const auto buffer = allocate_host_buffer();
    const auto throw_error = []() -> Registration { throw Error(ErrorCode::failed, "cannot pin"); };
    EXPECT_EQ(capture_error_message([&] { buffer->get_registration(&gpu_, throw_error); }), "cannot pin");
    EXPECT_EQ(register_buffer(*buffer, gpu_).handle.get(), buffer->get_words());
}

TEST_F(BufferTest, LeaksOnlyHostMemoryThatUnresponsiveDeviceMayAccess) {
    auto registered = allocate_host_buffer();
    auto accessed = allocate_host_buffer();
    auto registered_with_card = allocate_host_buffer();
    auto unused = allocate_host_buffer();
    register_buffer(*registered, gpu_);
    register_buffer(*registered_with_card, card_);
    const auto source = gpu_.allocate_buffer(MemoryKind::device, 4_KiB);
    gpu_.prepare_job(
        EngineKind::dma,
        {.sources = {{source.get(), {}}}, .destinations = {{accessed.get(), {}}}, .bytes = 4_KiB});
    events_.clear();

    gpu_.mark_unresponsive();
    EXPECT_TRUE(is_leaked(std::move(registered)));
    EXPECT_TRUE(is_leaked(std::move(accessed)));
    EXPECT_FALSE(is_leaked(std::move(registered_with_card)));
    EXPECT_FALSE(is_leaked(std::move(unused)));
    EXPECT_THAT(events_, ElementsAre("unregister card 0"));
}

TEST_F(BufferTest, LeaksOnlyDeviceMemoryOfUnresponsiveOwner) {
    struct TrackedBuffer : HostVerifiedBuffer {
        using HostVerifiedBuffer::HostVerifiedBuffer;
        void upload_range(const void* /*source*/, Range /*destination*/) override {}
        void download_range(Range /*source*/, void* /*destination*/) override {}
    };
    gpu_.mark_unresponsive();
    for (Device* owner : {&gpu_, &card_}) {
        const auto allocation = std::make_shared<int>();
        const auto staging = std::make_shared<int>();
        {
            const TrackedBuffer buffer(*owner, word_size, allocation, staging);
        }
        EXPECT_EQ(allocation.use_count() > 1, owner == &gpu_);
        EXPECT_EQ(staging.use_count() > 1, owner == &gpu_);
    }
}

}  // namespace
}  // namespace ferry::test
