#include "platform/text_encoding.h"

#include <fmt/format.h>
#include <iconv.h>

#include <cstdint>

#include "platform/file_descriptor.h"

namespace ferry {

std::optional<std::string> decode_utf16(std::string_view bytes) {
    if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return std::nullopt;
    constexpr const char* hint = "save the file as UTF-8";
    std::string source(bytes);
    std::string text(source.size() / 2 * 3, '\0');  // a code unit of 2 bytes becomes at most 3
    char* input = source.data();
    char* output = text.data();
    std::size_t input_size = source.size();
    std::size_t output_size = text.size();
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<std::intptr_t>(converter) == -1)
        throw make_system_error(ErrorCode::bad_input, "convert from UTF-16", hint);
    iconv(converter, &input, &input_size, &output, &output_size);
    iconv_close(converter);
    const std::size_t offset = source.size() - input_size;
    if (input_size > 0)
        throw Error(ErrorCode::bad_input, fmt::format("invalid UTF-16 at byte {}", offset), hint);
    text.resize(text.size() - output_size);
    return text;
}

}  // namespace ferry
