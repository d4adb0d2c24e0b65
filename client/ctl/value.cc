#include "client/ctl/value.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace opchain::ctl {
namespace {

using Json = nlohmann::ordered_json;

struct ToJson {
  Json operator()(std::monostate) const { return nullptr; }
  Json operator()(const auto& plain) const { return plain; }

  Json operator()(double real) const {
    if (std::isfinite(real)) return real;
    return std::isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity";
  }

  Json operator()(const Value::List& list) const {
    Json array = Json::array();
    for (const Value& value : list) array.push_back(std::visit(*this, value.data));
    return array;
  }

  Json operator()(const Record& record) const {
    Json object = Json::object();
    for (const Field& field : record) object[field.key] = std::visit(*this, field.value.data);
    return object;
  }
};

// At most the two largest units: "3d4h", "12m5s".
std::string format_age(std::uint64_t milliseconds) {
  const std::uint64_t seconds = milliseconds / 1000;
  const std::uint64_t minutes = seconds / 60;
  const std::uint64_t hours = minutes / 60;
  if (hours >= 24) return fmt::format("{}d{}h", hours / 24, hours % 24);
  if (hours > 0) return fmt::format("{}h{}m", hours, minutes % 60);
  if (minutes > 0) return fmt::format("{}m{}s", minutes, seconds % 60);
  return seconds > 0 ? fmt::format("{}s", seconds) : fmt::format("{}ms", milliseconds);
}

}  // namespace

Value text_value(const std::string& text) { return text.empty() ? Value{} : Value{text, text}; }

Value name_value(const std::string& name) {
  if (name.empty()) return {};
  const bool plain =
      name != "-" && name.find_first_of(" \"\\") == std::string::npos && printable(name) == name;
  return {name, plain ? name : quote(name)};
}

Value count_value(std::uint64_t count) { return {count, std::to_string(count)}; }
Value real_value(double real) { return {real, fmt::format("{:.6g}", real)}; }
Value flag_value(bool flag) { return {flag, flag ? "yes" : "no"}; }
Value bytes_value(std::uint64_t bytes) { return {bytes, format_bytes(bytes)}; }
Value duration_value(std::uint64_t milliseconds) {
  return {milliseconds, format_age(milliseconds)};
}

Value list_value(Value::List items) {
  std::string text;
  for (const Value& item : items) text += (text.empty() ? "" : ", ") + item.text;
  return {std::move(items), std::move(text)};
}

std::string counted(std::uint64_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string to_json(const Record& record, Layout layout) {
  const int indent = layout == Layout::kIndented ? 2 : -1;
  // Escaping all but ASCII keeps every control character away from the terminal.
  return ToJson()(record).dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace opchain::ctl
