#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/error.h"

namespace ferry {

/// Throws Error, with the line and column, unless `text` is valid JSON in UTF-8.
void check_json_syntax(std::string_view text);

/// A value in a hand-written JSON document, such as a profile. Keys are case-insensitive. A missing key or a
/// wrong type throws an Error that names the path of the value.
class JsonNode {
public:
    /// Parses UTF-8 or UTF-16 that may have comments. Throws Error, also for a duplicate key.
    static JsonNode parse_document(std::string_view text);

    /// Returns a path such as "setup[2].value".
    [[nodiscard]] const std::string& get_path() const { return path_; }
    [[nodiscard]] Error make_error(const std::string& cause, std::string hint = {}) const;

    [[nodiscard]] bool has_key(const std::string& key) const { return find_member(key) != nullptr; }
    JsonNode operator[](const std::string& key) const;
    /// Throws Error if this object has a key that is not in `valid_keys`.
    void check_keys(const std::vector<std::string>& valid_keys) const;
    [[nodiscard]] std::vector<JsonNode> get_items() const;

    [[nodiscard]] bool is_string() const;
    [[nodiscard]] std::string get_string() const;
    /// Returns nullopt unless the value is a non-negative integer.
    [[nodiscard]] std::optional<std::uint64_t> get_unsigned() const;

private:
    JsonNode(std::shared_ptr<const nlohmann::json> value, std::string path)
        : value_(std::move(value)), path_(std::move(path)) {}
    [[nodiscard]] const nlohmann::json& get_object() const;
    [[nodiscard]] const nlohmann::json* find_member(const std::string& key) const;

    std::shared_ptr<const nlohmann::json> value_;  // shares ownership of the document
    std::string path_;
};

}  // namespace ferry
