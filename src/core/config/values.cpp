// The spellings that each type of setting accepts. Text is read as people type it: spaces around it and its
// case do not matter, except in a path.
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "core/config/table.hpp"
#include "core/text.hpp"

namespace tilemul::config {
namespace {

using Patterns = std::vector<std::string>;
using Switches = std::pair<bool, bool>;

constexpr std::string_view spaces = " \t\r\n";

std::string_view trimmed(std::string_view text, std::string_view padding = spaces) {
  const std::size_t first = text.find_first_not_of(padding);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(padding) - first + 1);
}

std::string word_of(std::string_view text) {
  std::string word(trimmed(text));
  for (char& letter : word) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return word;
}

Patterns split(std::string_view text) {
  Patterns parts;
  constexpr std::string_view separators = ",; \t\r\n";
  while (!(text = trimmed(text, separators)).empty()) {
    text.remove_prefix(parts.emplace_back(text.substr(0, text.find_first_of(separators))).size());
  }
  return parts;
}

std::string value_text(const Value& value) {
  const auto flag_text = [](bool flag) { return flag ? "true" : "false"; };
  if (const auto* flag = std::get_if<bool>(&value)) return flag_text(*flag);
  if (const auto* number = std::get_if<std::int64_t>(&value)) return concat(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return concat('\'', *text, '\'');
  if (const auto* patterns = std::get_if<Patterns>(&value)) return concat('[', join(*patterns), ']');
  if (const auto* pair = std::get_if<Switches>(&value)) {
    return concat('(', flag_text(pair->first), ", ", flag_text(pair->second), ')');
  }
  return "none";
}

// Each reader returns nothing for a value that it does not understand.
std::optional<bool> read_flag(const Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  std::string word;
  if (const auto* number = std::get_if<std::int64_t>(&value)) word = concat(*number);
  if (const auto* text = std::get_if<std::string>(&value)) word = word_of(*text);
  if (word == "1" || word == "true" || word == "on" || word == "yes") return true;
  if (word == "0" || word == "false" || word == "off" || word == "no") return false;
  return std::nullopt;
}

std::optional<std::int64_t> read_count(const Value& value) {
  std::int64_t count = std::holds_alternative<std::monostate>(value) ? 0 : -1;
  if (const auto* number = std::get_if<std::int64_t>(&value)) count = *number;
  if (const auto* text = std::get_if<std::string>(&value)) {
    const std::string digits(trimmed(*text));
    const char* const end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, count).ptr != end) return std::nullopt;
  }
  return count >= 0 && count <= INT32_MAX ? std::optional(count) : std::nullopt;
}

// No shell stands between a program, or a file of variables, and the setting, to expand a `~`.
std::optional<std::string> read_path(const Value& value) {
  if (std::holds_alternative<std::monostate>(value)) return "";
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr || text->find('\0') != std::string::npos) return std::nullopt;
  const std::string path(trimmed(*text, "\r\n"));
  const char* const home = std::getenv("HOME");
  return home != nullptr && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

// A pattern with any other character, such as a quotation mark, would silently match no name.
bool could_match(std::string_view text) {
  return std::ranges::all_of(word_of(text), [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') ||
           std::string_view("_*?[]!^-").find(letter) != std::string_view::npos;
  });
}

std::optional<Patterns> read_patterns(const Value& value) {
  if (std::holds_alternative<std::monostate>(value)) return Patterns{};
  const auto* text = std::get_if<std::string>(&value);
  const auto* list = std::get_if<Patterns>(&value);
  if (text == nullptr && list == nullptr) return std::nullopt;
  const Patterns patterns = split(text != nullptr ? *text : join(*list));
  return std::ranges::all_of(patterns, could_match) ? std::optional(patterns) : std::nullopt;
}

std::optional<std::string> read_choice(const Value& value, const Row& row) {
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr) return std::nullopt;
  return std::string(row.choices[index_of(word_of(*text), row.choices, row.name)]);
}

std::optional<Switches> read_switches(const Value& value) {
  if (const auto* pair = std::get_if<Switches>(&value)) return *pair;
  if (const std::optional<bool> flag = read_flag(value)) return Switches{*flag, true};
  const auto* text = std::get_if<std::string>(&value);
  const Patterns parts = text != nullptr ? split(trimmed(*text, "()[] \t\r\n")) : Patterns{};
  if (parts.size() != 2) return std::nullopt;
  const std::optional<bool> first = read_flag(parts[0]);
  const std::optional<bool> second = read_flag(parts[1]);
  return first && second ? std::optional(Switches{*first, *second}) : std::nullopt;
}

std::optional<Value> read_reduction(const Value& value, bool may_be_none) {
  if (const auto pair = read_switches(value))
    return std::string(name(reduction_from(pair->first, pair->second)));
  std::string word = "none";
  if (const auto* text = std::get_if<std::string>(&value)) {
    word = word_of(*text);
  } else if (!std::holds_alternative<std::monostate>(value)) {
    return std::nullopt;
  }
  if (word == "none" || word.empty()) return may_be_none ? std::optional(Value{}) : std::nullopt;
  return std::string(name(parse_reduction(word)));
}

struct Reading {
  std::optional<Value> value;
  std::string expected;
};

Reading read(const Row& row, const Value& value) {
  switch (row.type) {
    case Type::flag:
      return {read_flag(value), "true or false (also 1 or 0, on or off, yes or no)"};
    case Type::count:
      return {read_count(value), concat("a whole number from 0 to ", INT32_MAX)};
    case Type::path:
      return {read_path(value), "a path"};
    case Type::patterns:
      return {read_patterns(value),
              "patterns of letters, digits, _, *, ? and [...], as a list or separated by commas"};
    case Type::choice:
      return {read_choice(value, row), "one of " + join(row.choices)};
    case Type::reduction:
    case Type::optional_reduction:
      return {read_reduction(value, row.type == Type::optional_reduction),
              "reduced_precision, deterministic or batch_invariant, or PyTorch's bool or pair of bools"};
  }
  return {};
}

}  // namespace

Value normalize(const Row& row, const Value& value, std::string_view subject) {
  Reading reading;
  try {
    reading = read(row, value);
  } catch (const Error& error) {
    fail(error.code(), subject, ": ", error.what());
  }
  if (!reading.value) {
    const bool right_kind =
        std::holds_alternative<std::string>(value) || value.index() == row.default_value.index();
    fail(right_kind ? ErrorCode::invalid_argument : ErrorCode::invalid_type, subject, " cannot be ",
         value_text(value), "; it takes ", reading.expected);
  }
  return *std::move(reading.value);
}

}  // namespace tilemul::config
