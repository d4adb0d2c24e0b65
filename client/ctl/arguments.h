// The kinds of values on the command line. Each refuses a wrong one with the option's name.
#pragma once

#include <absl/strings/str_join.h>
#include <CLI/CLI.hpp>

#include <charconv>
#include <limits>

#include "core/text.h"

namespace opchain::ctl {

// `parse` takes the text, and returns a Result.
template <class Target, class Parse>
CLI::Option* add_parsed(CLI::App& app, const std::string& name, const std::string& type,
                        Target& target, const std::string& help, const Parse& parse) {
  const auto store = [name, &target, parse](const std::string& text) {
    const auto parsed = parse(text);
    if (!parsed.ok()) throw CLI::ValidationError(name, parsed.status().message());
    target = *parsed;
  };
  return app.add_option_function<std::string>(name, store, help)
      ->type_name(type)
      ->option_text(type);
}

// CLI11's own conversion would read 010 as 8, and -1 as a very large number.
inline CLI::Option* add_number(CLI::App& app, const std::string& name, std::uint64_t& target,
                               const std::string& help,
                               std::uint64_t most = std::numeric_limits<std::uint64_t>::max()) {
  return add_parsed(
      app, name, "N", target, help, [most](const std::string& text) -> Result<std::uint64_t> {
        std::uint64_t number = 0;
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
        if (error != std::errc() || end != text.data() + text.size() || number == 0) {
          return invalid("{} is not a whole number from 1", quote(text));
        }
        if (number > most) return invalid("the most is {}", most);
        return number;
      });
}

template <class Target>
CLI::Option* add_duration(CLI::App& app, const std::string& name, Target& target,
                          const std::string& help, std::chrono::milliseconds least = {}) {
  return add_parsed(app, name, "DURATION", target, help, [least](const std::string& text) {
    Result<std::chrono::milliseconds> duration = parse_duration(text);
    if (duration.ok() && *duration < least) {
      duration = invalid("the least is {}", format_duration(least));
    }
    return duration;
  });
}

inline CLI::Option* add_choice(CLI::App& app, const std::string& name, std::string& target,
                               const std::vector<std::string>& choices, const std::string& help) {
  return add_parsed(app, name, absl::StrJoin(choices, "|"), target, help,
                    [choices](const std::string& text) -> Result<std::string> {
                      if (std::ranges::contains(choices, text)) return text;
                      return invalid("{} is none of {}", quote(text), absl::StrJoin(choices, ", "));
                    });
}

// One value each time, so that it can't swallow a command or an argument that follows.
inline CLI::Option* add_repeatable(CLI::App& app, const std::string& name, const std::string& type,
                                   std::vector<std::string>& target, const std::string& help) {
  return app.add_option(name, target, help)->option_text(type)->allow_extra_args(false);
}

inline void add_output(CLI::App& app, std::string& path, const std::string& help) {
  app.add_option("-o,--output", path, help + " (required)")
      ->type_name("FILE")
      ->option_text("FILE")
      ->required();
}

// Text to look for. An empty one, as from a script's unset variable, must not come to mean "any".
inline CLI::Option* add_text(CLI::App& app, const std::string& name, const std::string& type,
                             std::string& target, const std::string& help) {
  return add_parsed(app, name, type, target, help,
                    [](const std::string& text) -> Result<std::string> {
                      if (text.empty()) return invalid("it is empty");
                      if (!is_utf8(text)) return invalid("{} is not UTF-8", quote(text));
                      return text;
                    });
}

}  // namespace opchain::ctl
