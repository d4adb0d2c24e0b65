// The kinds of value that a setting can have. Each has parse(), which returns a Result, and show().
#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>

#include "core/text.h"
#include "daemon/config/settings.h"

namespace opchain::daemon::value_kinds {

using std::chrono::milliseconds;
using Form = Setting::Form;

struct Kind {
  static constexpr Form kForm = Form::kValue;
};

struct Count : Kind {
  static constexpr std::string_view kPlaceholder = "N";
  std::size_t most = 1'000'000'000;

  Result<std::size_t> parse(const Assignment& given) const {
    std::size_t count = 0;
    if (absl::SimpleAtoi(given.values[0], &count) && count >= 1 && count <= most) return count;
    return invalid("{} is not a whole number from 1 to {}", quote(given.values[0]), most);
  }
  static std::string show(std::size_t count) { return std::to_string(count); }
};

struct Size : Kind {
  static constexpr std::string_view kPlaceholder = "SIZE";
  bool may_be_zero = false;

  Result<std::uint64_t> parse(const Assignment& given) const {
    Result<std::uint64_t> bytes = parse_bytes(given.values[0]);
    if (bytes.ok() && *bytes == 0 && !may_be_zero) return invalid("it must be more than 0");
    return bytes;
  }
  static std::string show(std::size_t bytes) { return format_bytes(bytes); }
};

// 0 stands for a default that depends on the device.
struct SizeIfSet : Size {
  static std::string show(std::size_t bytes) { return bytes == 0 ? "" : format_bytes(bytes); }
};

struct Period : Kind {
  static constexpr std::string_view kPlaceholder = "DURATION";
  static constexpr std::chrono::days kMost{7};  // gRPC takes milliseconds as an int.
  bool may_be_zero = false;

  Result<milliseconds> parse(const Assignment& given) const {
    Result<milliseconds> duration = parse_duration(given.values[0]);
    if (!duration.ok()) return duration;
    if (duration->count() == 0 && !may_be_zero) return invalid("it must be at least 1ms");
    if (*duration > kMost) return invalid("it must be at most {}", format_duration(kMost));
    return duration;
  }
  static std::string show(milliseconds duration) { return format_duration(duration); }
};

struct Switch {
  static constexpr Form kForm = Form::kSwitch;
  static constexpr std::string_view kPlaceholder = {};

  static Result<bool> parse(const Assignment& given) {
    bool on = false;
    if (absl::SimpleAtob(given.values[0], &on)) return on;
    return invalid("{} is neither true nor false", quote(given.values[0]));
  }
  static std::string show(bool on) { return on ? "true" : "false"; }
};

struct Name : Kind {
  static constexpr std::string_view kPlaceholder = "NAME";

  static Result<std::string> parse(const Assignment& given) {
    const std::string& name = given.values[0];
    if (name.size() <= Limits::kMaxNameBytes && printable(name) == name) return name;
    return invalid("{} is not printable UTF-8 of up to {} bytes", quote(name),
                   Limits::kMaxNameBytes);
  }
  static std::string show(const std::string& name) { return name.empty() ? "" : quote(name); }
};

struct LogLevel : Kind {
  static constexpr std::string_view kPlaceholder = "LEVEL";

  static Result<std::string> parse(const Assignment& given) {
    constexpr std::array kLevels = {"trace", "debug", "info", "warning", "error", "off"};
    std::string level = absl::AsciiStrToLower(given.values[0]);
    if (level == "warn") level = "warning";
    if (std::ranges::contains(kLevels, level)) return level;
    return invalid("{} is not one of {}", quote(given.values[0]), absl::StrJoin(kLevels, ", "));
  }
  static std::string show(const std::string& level) { return level; }
};

// The words are in the order of the enum's values.
template <class Enum, const auto& kWords>
struct Choice : Kind {
  static constexpr std::string_view kPlaceholder = "MODE";

  static Result<Enum> parse(const Assignment& given) {
    const auto* const word = std::ranges::find(kWords, absl::AsciiStrToLower(given.values[0]));
    if (word != kWords.end()) return static_cast<Enum>(word - kWords.begin());
    return invalid("{} is not one of {}", quote(given.values[0]), absl::StrJoin(kWords, ", "));
  }
  static std::string show(Enum value) { return quote(kWords.at(static_cast<std::size_t>(value))); }
};

inline constexpr std::array kFusionModes = {"off", "hot", "always"};
inline constexpr std::array kLogFormats = {"text", "json"};

struct Gpus {
  static constexpr Form kForm = Form::kList;
  static constexpr std::string_view kPlaceholder = "WHICH";

  static Result<GpuChoice> parse(const Assignment& given) {
    const std::string all = absl::AsciiStrToLower(absl::StrJoin(given.values, ","));
    if (all == "auto") return GpuChoice{};
    if (all == "none" || all.empty()) return GpuChoice{GpuChoice::Kind::kNone};
    GpuChoice choice{GpuChoice::Kind::kRequired};
    if (all == "all") return choice;
    for (absl::string_view word : absl::StrSplit(all, ',')) {
      word = absl::StripAsciiWhitespace(word);
      int ordinal = 0;
      if (!absl::SimpleAtoi(absl::StripPrefix(word, "cuda:"), &ordinal) || ordinal < 0) {
        return invalid("{} is not a GPU's number; give some of those, or auto, all or none",
                       quote(std::string(word)));
      }
      if (std::ranges::contains(choice.ordinals, ordinal))
        return invalid("{} is given twice", ordinal);
      choice.ordinals.push_back(ordinal);
    }
    return choice;
  }
  static std::string show(const GpuChoice& choice) {
    if (!choice.ordinals.empty()) return "[" + absl::StrJoin(choice.ordinals, ", ") + "]";
    return std::array{"auto", "none", "all"}.at(static_cast<std::size_t>(choice.kind));
  }
};

// An empty one unsets what a weaker source gave.
struct Path : Kind {
  static constexpr std::string_view kPlaceholder = "PATH";

  static Result<std::filesystem::path> parse(const Assignment& given) {
    const std::string& text = given.values[0];
    if (text.empty()) return std::filesystem::path();
    std::error_code error;
    std::filesystem::path path = std::filesystem::absolute(given.base / text, error);
    if (error) return invalid("{} has no absolute form: {}", quote(text), error.message());
    return path;
  }
  static std::string show(const std::filesystem::path& path) { return Name::show(path); }
};

struct Paths {
  static constexpr Form kForm = Form::kList;
  static constexpr std::string_view kPlaceholder = "PATH";

  static Result<std::vector<std::filesystem::path>> parse(const Assignment& given) {
    std::vector<std::filesystem::path> paths;
    for (const std::string& text : given.values) {
      Result<std::filesystem::path> path = Path::parse({given.setting, {text}, {}, given.base});
      if (!path.ok()) return path.status();
      if (!path->empty()) paths.push_back(std::move(*path));
    }
    return paths;
  }
  static std::string show(const std::vector<std::filesystem::path>& paths) {
    const auto format = [](std::string* out, const auto& path) { *out += Path::show(path); };
    return paths.empty() ? "" : "[" + absl::StrJoin(paths, ", ", format) + "]";
  }
};

inline Result<Address> parse_address_from(const std::filesystem::path& base,
                                          const std::string& text) {
  constexpr std::string_view kUnix = "unix:";
  if (!text.starts_with(kUnix)) return parse_address(text);
  return parse_address(std::string(kUnix) + (base / text.substr(kUnix.size())).native());
}

struct Listeners {
  static constexpr Form kForm = Form::kList;
  static constexpr std::string_view kPlaceholder = "ADDRESS";

  static Result<std::vector<Address>> parse(const Assignment& given) {
    std::vector<Address> addresses;
    for (const std::string& text : given.values) {
      Result<Address> address = parse_address_from(given.base, text);
      if (!address.ok()) return address.status();
      if (!address->name.empty())
        return invalid("{} has a NAME@, which is for dialling", quote(text));
      if (address->port != 0 && std::ranges::contains(addresses, *address)) {
        return invalid("{} is given twice", to_string(*address));
      }
      addresses.push_back(std::move(*address));
    }
    return addresses;
  }
  static std::string show(const std::vector<Address>& addresses) {
    const auto format = [](std::string* out, const Address& one) { *out += quote(to_string(one)); };
    return "[" + absl::StrJoin(addresses, ", ", format) + "]";
  }
};

struct DialledAddress : Kind {
  static constexpr std::string_view kPlaceholder = "ADDRESS";

  static Result<Address> parse(const Assignment& given) {
    Result<Address> address = parse_address_from(given.base, given.values[0]);
    if (!address.ok()) return address;
    if (address->port == 0 || address->is_wildcard()) {
      return invalid("a peer can't dial {}; give this worker's own host and port",
                     to_string(*address));
    }
    return address;
  }
  static std::string show(const std::optional<Address>& address) {
    return address ? quote(to_string(*address)) : "";
  }
};

// Its port has no default, since the usual one is the worker's own.
struct MetricsAddress : DialledAddress {
  static Result<std::optional<Address>> parse(const Assignment& given) {
    const std::string& text = given.values[0];
    if (text.empty()) return std::optional<Address>();
    const Result<Address> address = parse_address(text);
    if (!address.ok()) return address.status();
    if (address->is_unix() || !address->name.empty() ||
        !text.ends_with(fmt::format(":{}", address->port))) {
      return invalid("{} is not a host and a port, such as 127.0.0.1:9470", quote(text));
    }
    return std::optional(*address);
  }
};

}  // namespace opchain::daemon::value_kinds
