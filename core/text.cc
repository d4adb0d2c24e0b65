#include "core/text.h"

#include <absl/numeric/int128.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <optional>

namespace opchain {
namespace {

constexpr std::size_t kMaxQuotedBytes = 256;

struct Unit {
  std::string_view name;
  std::uint64_t scale;
};

constexpr auto kDurationUnits = std::to_array<Unit>(
    {{"d", 86'400'000}, {"h", 3'600'000}, {"m", 60'000}, {"min", 60'000}, {"s", 1000}, {"ms", 1}});
constexpr std::uint64_t kMaxDurationMs = 36'500 * kDurationUnits[0].scale;

// A decimal number and the word after it. The number stays text, so that scaling it is exact.
struct Quantity {
  std::string_view number;
  std::string unit;  // In lower case.
};

std::optional<Quantity> split_quantity(std::string_view text) {
  const std::size_t begin = std::min(text.find_first_not_of(' '), text.size());
  const std::size_t end = std::min(text.find_first_not_of("0123456789.", begin), text.size());
  Quantity quantity{text.substr(begin, end - begin), std::string(text.substr(end))};
  const auto points = static_cast<std::size_t>(std::ranges::count(quantity.number, '.'));
  if (points > 1 || points == quantity.number.size()) return std::nullopt;
  absl::StripAsciiWhitespace(&quantity.unit);
  absl::AsciiStrToLower(&quantity.unit);
  return quantity;
}

// Rounds down. Empty if the product exceeds `limit`.
std::optional<std::uint64_t> multiply(std::string_view number, std::uint64_t scale,
                                      std::uint64_t limit) {
  const std::size_t point = std::min(number.find('.'), number.size());
  absl::uint128 whole = 0;
  for (const char digit : number.substr(0, point)) {
    whole = whole * 10 + absl::uint128(scale) * (digit - '0');
    if (whole > limit) return std::nullopt;
  }
  absl::uint128 fraction = 0;
  for (std::size_t i = number.size() - 1; i > point; --i) {
    fraction = (fraction + absl::uint128(scale) * (number[i] - '0')) / 10;
  }
  if (whole + fraction > limit) return std::nullopt;
  return absl::Uint128Low64(whole + fraction);
}

struct Character {
  char32_t code;
  std::size_t bytes;
};

// The first character of non-empty `text`, if it is well formed.
std::optional<Character> decode_utf8(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return Character{lead, 1};
  const auto bytes = static_cast<std::size_t>(std::countl_one(lead));
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return std::nullopt;
  char32_t code = lead & (0x7f >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if ((byte & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<char32_t, 3> kShortest = {0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kShortest[bytes - 2] || code > 0x10ffff || surrogate) return std::nullopt;
  return Character{code, bytes};
}

// Characters beyond ASCII that drive a terminal, break a line or reorder the text around them.
bool is_wide_control(char32_t code) {
  return (code >= 0x80 && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xfeff;
}

// Moves the first character of `text`, or else its first byte, to `out`.
void escape_one(std::string_view& text, std::string& out) {
  const std::optional<Character> character = decode_utf8(text);
  const std::size_t bytes = character ? character->bytes : 1;
  if (const std::size_t i = std::string_view("\n\r\t").find(text[0]); i != std::string_view::npos) {
    out += {'\\', "nrt"[i]};
  } else if (!character || character->code < 0x20 || character->code == 0x7f) {
    out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
  } else if (is_wide_control(character->code)) {
    out += fmt::format("\\u{:04x}", static_cast<std::uint32_t>(character->code));
  } else {
    out += text.substr(0, bytes);
  }
  text.remove_prefix(bytes);
}

}  // namespace

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  std::size_t prefix = 0;
  for (; value >= 1023.95; value /= 1024) ++prefix;  // What would round to 1024.0 moves up too.
  std::string number = fmt::format("{:.1f}", value);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return fmt::format("{} {}iB", number, "KMGTPE"[prefix]);
}

Result<std::uint64_t> parse_bytes(std::string_view text) {
  const auto malformed = [&] {
    return invalid("{} is not a size such as 4096, 512MiB or 1.5GB", quote(text));
  };
  const std::optional<Quantity> quantity = split_quantity(text);
  if (!quantity) return malformed();
  const auto& [number, unit] = *quantity;

  std::uint64_t scale = 1;
  if (unit.empty() || unit == "b") {
    if (number.contains('.')) return malformed();
  } else {
    const std::size_t prefix = std::string_view("kmgtp").find(unit[0]);
    if (prefix == std::string_view::npos) return malformed();
    const std::string suffix = unit.substr(1);
    if (suffix.empty()) {
      return invalid("{0} is ambiguous: write {1}{2}iB for powers of 1024 or {1}{2}B for 1000",
                     quote(text), number, "KMGTP"[prefix]);
    }
    if (suffix != "b" && suffix != "i" && suffix != "ib") return malformed();
    for (std::size_t i = 0; i <= prefix; ++i) scale *= suffix == "b" ? 1000 : 1024;
  }
  const auto bytes = multiply(number, scale, std::numeric_limits<std::int64_t>::max());
  if (!bytes) return invalid("{} is too large", quote(text));
  return *bytes;
}

std::string format_duration(std::chrono::milliseconds duration) {
  if (duration.count() == 0) return "0s";
  const auto unit = std::ranges::find_if(kDurationUnits, [&](const Unit& candidate) {
    return duration.count() % static_cast<std::int64_t>(candidate.scale) == 0;
  });
  return fmt::format("{}{}", duration.count() / static_cast<std::int64_t>(unit->scale), unit->name);
}

Result<std::chrono::milliseconds> parse_duration(std::string_view text) {
  const auto malformed = [&] {
    return invalid("{} is not a duration such as 500ms, 30s, 10m or 2h", quote(text));
  };
  const std::optional<Quantity> quantity = split_quantity(text);
  if (!quantity) return malformed();
  if (quantity->number.find_first_not_of("0.") == std::string_view::npos &&
      quantity->unit.empty()) {
    return std::chrono::milliseconds(0);
  }
  if (quantity->unit.empty()) {
    return invalid("{0} needs a unit, as in {1}s or {1}ms", quote(text), quantity->number);
  }
  const auto unit = std::ranges::find(kDurationUnits, quantity->unit, &Unit::name);
  if (unit == kDurationUnits.end()) return malformed();
  const auto count = multiply(quantity->number, unit->scale, kMaxDurationMs);
  if (!count) return invalid("{} is too long", quote(text));
  return std::chrono::milliseconds(*count);
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::optional<Character> character = decode_utf8(text);
    if (!character) return false;
    text.remove_prefix(character->bytes);
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) escape_one(text, out);
  return out;
}

std::string quote(std::string_view text) {
  std::string out = "\"";
  while (!text.empty() && out.size() <= kMaxQuotedBytes) {
    if (text[0] == '"' || text[0] == '\\') out += '\\';
    escape_one(text, out);
  }
  return out + (text.empty() ? "\"" : "\"...");
}

}  // namespace opchain
