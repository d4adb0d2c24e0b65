// Shell completion. The scripts know no command or option: they ask the program, which looks at the
// same tree that parses its command line.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace CLI {
class App;
}

namespace opchain::ctl {

// The first argument by which a script asks. The others are for complete().
inline constexpr std::string_view kCompleteCommand = "__complete";

// For "bash", "zsh" or "fish".
std::string_view completion_script(std::string_view shell);

// What the last of `words` may become, one to a line with a tab before any description; or else
// just ":files" or ":folders". A value is known by its type name: FILE, DIR, or choices with bars
// between them.
std::string complete(const CLI::App& program, std::span<const std::string> words);

}  // namespace opchain::ctl
