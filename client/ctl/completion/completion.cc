#include "client/ctl/completion/completion.h"

#include <absl/strings/str_split.h>
#include <CLI/App.hpp>
// App.hpp only declares what these two define.
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>

#include "completion_scripts.h"

namespace opchain::ctl {
namespace {

bool takes_value(const CLI::Option& option) { return option.get_items_expected_max() > 0; }

// Where the words so far have led.
class Position {
 public:
  explicit Position(const CLI::App& program) : program_(program), command_(&program) {}

  void pass(const std::string& word) {
    if (std::exchange(awaited_, nullptr) != nullptr) return;
    if (word == "--" && options_allowed_) {
      options_allowed_ = false;
    } else if (is_option(word)) {
      const CLI::Option* const option = find_option(word);
      if (option != nullptr && takes_value(*option)) awaited_ = option;
    } else if (const auto named = command_->get_subcommands(
                   [&](const CLI::App* command) { return command->check_name(word); });
               !named.empty()) {
      command_ = named.front();
    } else {
      ++arguments_;
    }
  }

  std::string complete(const std::string& word) const {
    if (awaited_ != nullptr) return values(awaited_, word);
    if (is_option(word)) {
      const std::size_t equals = word.find('=');
      if (equals == std::string::npos) return option_names(word);
      return values(find_option(word.substr(0, equals)), word.substr(equals + 1));
    }
    std::string lines;
    for (const CLI::App* command : command_->get_subcommands(nullptr)) {
      lines += offer(word, command->get_name(), command->get_description());
    }
    const auto positionals = command_->get_options(&CLI::Option::get_positional);
    return arguments_ < positionals.size() ? values(positionals[arguments_], word) : lines;
  }

 private:
  static std::string offer(const std::string& start, const std::string& word,
                           const std::string& help = "") {
    if (!word.starts_with(start)) return "";
    return word + (help.empty() ? "" : '\t' + help.substr(0, help.find('\n'))) + '\n';
  }

  static std::string values(const CLI::Option* option, const std::string& start) {
    if (option == nullptr) return "";
    const std::string type = option->get_type_name();
    if (type == "FILE") return ":files\n";
    if (type == "DIR") return ":folders\n";
    const std::vector<std::string> choices = absl::StrSplit(type, '|');
    if (choices.size() == 1) return "";
    std::string lines;
    for (const std::string& choice : choices) lines += offer(start, choice);
    return lines;
  }

  bool is_option(const std::string& word) const {
    return options_allowed_ && word.starts_with('-');
  }

  // The command's own, and then those that may come anywhere.
  std::vector<const CLI::Option*> options() const {
    std::vector<const CLI::Option*> all = command_->get_options(&CLI::Option::nonpositional);
    if (command_ == &program_) return all;
    for (const CLI::Option* option : program_.get_options()) {
      if (option != program_.get_help_ptr()) all.push_back(option);
    }
    return all;
  }

  const CLI::Option* find_option(const std::string& name) const {
    const std::vector<const CLI::Option*> all = options();
    const auto found = std::ranges::find_if(
        all, [&](const CLI::Option* option) { return option->check_name(name); });
    return found == all.end() ? nullptr : *found;
  }

  std::string option_names(const std::string& start) const {
    std::string lines;
    for (const CLI::Option* option : options()) {
      for (const std::string& name : option->get_lnames()) {
        lines += offer(start, "--" + name, option->get_description());
      }
    }
    return lines;
  }

  const CLI::App& program_;
  const CLI::App* command_;
  // The option whose value comes next.
  const CLI::Option* awaited_ = nullptr;
  std::size_t arguments_ = 0;
  bool options_allowed_ = true;
};

}  // namespace

std::string_view completion_script(std::string_view shell) {
  if (shell == "zsh") return kZshScript;
  return shell == "fish" ? kFishScript : kBashScript;
}

std::string complete(const CLI::App& program, std::span<const std::string> words) {
  if (words.empty()) return "";
  Position position(program);
  for (const std::string& word : words.first(words.size() - 1)) position.pass(word);
  return position.complete(words.back());
}

}  // namespace opchain::ctl
