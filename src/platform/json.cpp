#include "platform/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/strings.h"
#include "platform/text_encoding.h"

namespace ferry {
namespace {

using Json = nlohmann::json;
constexpr int max_json_depth = 16;

/// The callback rejects deep nesting and duplicate keys.
Json::parser_callback_t make_validating_callback() {
    return [key_stack = std::vector<std::set<std::string>>()](int depth, Json::parse_event_t event,
                                                              Json& value) mutable {
        if (depth > max_json_depth)
            throw Error(ErrorCode::bad_input,
                        fmt::format("the JSON is nested over {} levels deep", max_json_depth));
        if (event == Json::parse_event_t::object_start) key_stack.emplace_back();
        if (event == Json::parse_event_t::object_end) key_stack.pop_back();
        if (event == Json::parse_event_t::key &&
            !key_stack.back().insert(to_lowercase(value.get<std::string>())).second)
            throw Error(ErrorCode::bad_input, "duplicate key " + quote(value.get<std::string>()));
        return true;
    };
}

Json parse_json(std::string_view text, const Json::parser_callback_t& callback, bool allows_comments) {
    if (text.substr(0, 4).contains('\0'))
        throw Error(ErrorCode::bad_input, "not valid JSON: binary data, or UTF-16 without a byte order mark",
                    "save the file as UTF-8");
    try {
        return Json::parse(text, callback, true, allows_comments);
    } catch (const Json::exception& error) {
        constexpr std::size_t max_length = 240;
        const auto* syntax_error = dynamic_cast<const Json::parse_error*>(&error);
        const bool is_truncated = syntax_error != nullptr && syntax_error->byte > text.size();
        std::string_view message = error.what();
        message = message.substr(message.find("] ") + 2, max_length);  // skips the ID in brackets
        const std::string cause = "not valid JSON: " + escape_control_characters(message);
        throw Error(ErrorCode::bad_input, is_truncated ? "truncated, or " + cause : cause);
    }
}

}  // namespace

void check_json_syntax(std::string_view text) {
    const auto discard_value = [](const auto&... /*event*/) { return false; };
    parse_json(text, discard_value, false);
}

JsonNode JsonNode::parse_document(std::string_view text) {
    const std::string utf8_text = decode_utf16(text).value_or(std::string(text));
    return {std::make_shared<const Json>(parse_json(utf8_text, make_validating_callback(), true)), ""};
}

Error JsonNode::make_error(const std::string& cause, std::string hint) const {
    return {ErrorCode::bad_input, path_.empty() ? cause : path_ + ": " + cause, std::move(hint)};
}

const Json& JsonNode::get_object() const {
    if (!value_->is_object()) throw make_error("expected an object, in { }");
    return *value_;
}

const Json* JsonNode::find_member(const std::string& key) const {
    for (const auto& member : get_object().items()) {
        if (to_lowercase(member.key()) == key) return &member.value();
    }
    return nullptr;
}

JsonNode JsonNode::operator[](const std::string& key) const {
    const Json* member = find_member(key);
    if (member == nullptr) throw make_error(fmt::format("the key {} is missing", quote(key)));
    return {{value_, member}, path_.empty() ? key : path_ + '.' + key};
}

void JsonNode::check_keys(const std::vector<std::string>& valid_keys) const {
    for (const auto& member : get_object().items()) {
        if (!std::ranges::contains(valid_keys, to_lowercase(member.key())))
            throw make_error("unexpected key " + quote(member.key()), suggest_name(member.key(), valid_keys));
    }
}

std::vector<JsonNode> JsonNode::get_items() const {
    if (!value_->is_array()) throw make_error("expected an array, in [ ]");
    std::vector<JsonNode> items;
    for (const Json& item : *value_)
        items.push_back({{value_, &item}, fmt::format("{}[{}]", path_, items.size())});
    return items;
}

bool JsonNode::is_string() const { return value_->is_string(); }

std::string JsonNode::get_string() const {
    if (!is_string()) throw make_error("expected a string, in quotes");
    return value_->get<std::string>();
}

std::optional<std::uint64_t> JsonNode::get_unsigned() const {
    if (value_->is_number_unsigned()) return value_->get<std::uint64_t>();
    // Some writers turn 28 into 28.0. From 2^53 on, a double may have lost digits.
    const double number = value_->is_number() ? value_->get<double>() : -1;
    if (number < 0 || number >= 0x1p53 || number != std::floor(number)) return std::nullopt;
    return static_cast<std::uint64_t>(number);
}

}  // namespace ferry
