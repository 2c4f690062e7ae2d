// A fake GDRCopy whose "GPU memory" is host memory. It aborts on a wrong argument or a wrong order of calls.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <source_location>

namespace {

enum class Stage : std::uint8_t { closed, open, pinned, mapped };

constexpr unsigned long valid_handle = 0x1234'5678'9ABC;
constexpr std::size_t bar_size = std::size_t{128} * 1024;

Stage stage = Stage::closed;
void* pinned_address = nullptr;
std::size_t pinned_size = 0;

int change_stage(Stage expected_stage, Stage next_stage, bool has_valid_arguments,
                 std::source_location location = std::source_location::current()) {
    if (stage != expected_stage || !has_valid_arguments) {
        (void)std::fprintf(stderr, "invalid call of %s\n", location.function_name());
        std::abort();
    }
    stage = next_stage;
    return 0;
}

}  // namespace

extern "C" {

struct BufferHandle {
    unsigned long value;
};

void* gdr_open() {
    change_stage(Stage::closed, Stage::open, true);
    return &stage;
}

int gdr_close(void* context) { return change_stage(Stage::open, Stage::closed, context == &stage); }

int gdr_pin_buffer(void* context, unsigned long address, std::size_t size, std::uint64_t token,
                   std::uint32_t address_space, BufferHandle* handle) {
    if (size > bar_size) return 1;
    pinned_address = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
    pinned_size = size;
    handle->value = valid_handle;
    return change_stage(Stage::open, Stage::pinned, context == &stage && token == 0 && address_space == 0);
}

int gdr_unpin_buffer(void* context, BufferHandle handle) {
    return change_stage(Stage::pinned, Stage::open, context == &stage && handle.value == valid_handle);
}

int gdr_map(void* context, BufferHandle handle, void** address, std::size_t size) {
    *address = pinned_address;
    return change_stage(Stage::pinned, Stage::mapped,
                        context == &stage && handle.value == valid_handle && size == pinned_size);
}

int gdr_unmap(void* context, BufferHandle handle, void* address, std::size_t size) {
    return change_stage(Stage::mapped, Stage::pinned,
                        context == &stage && handle.value == valid_handle && address == pinned_address &&
                            size == pinned_size);
}

/// The structure has 48 bytes, and the mapping type at offset 40. A mapping of the whole BAR is cached.
int gdr_get_info_v2(void* context, BufferHandle handle, void* info) {
    const std::uint32_t mapping_type = pinned_size == bar_size ? 2 : 1;
    std::memset(info, 0xFF, 48);
    std::memcpy(static_cast<char*>(info) + 40, &mapping_type, sizeof mapping_type);
    return change_stage(Stage::mapped, Stage::mapped, context == &stage && handle.value == valid_handle);
}

int gdr_copy_to_mapping(BufferHandle handle, void* mapping, const void* source, std::size_t size) {
    std::memcpy(mapping, source, size);
    return change_stage(Stage::mapped, Stage::mapped,
                        handle.value == valid_handle && mapping == pinned_address);
}

int gdr_copy_from_mapping(BufferHandle handle, void* destination, const void* mapping, std::size_t size) {
    std::memcpy(destination, mapping, size);
    return change_stage(Stage::mapped, Stage::mapped,
                        handle.value == valid_handle && mapping == pinned_address);
}

/// Not in GDRCopy: lets a test check that everything was released.
int check_fake_closed() { return stage == Stage::closed ? 0 : 1; }

}  // extern "C"
