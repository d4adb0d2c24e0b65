#include "daemon/config/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <utility>

#include "core/text.h"
#include "daemon/config/spelling.h"

namespace opchain::daemon {
namespace {

CLI::Option* add_flag(CLI::App& app, const Setting& setting) {
  const std::string help(setting.help);
  if (setting.form == Setting::Form::kSwitch) return app.add_flag(setting.flag(), help);
  return app.add_option(setting.flag(), CLI::callback_t(), help)
      ->type_name(std::string(setting.placeholder))
      ->take_all();
}

Status unexpected(const std::string& argument, const CLI::App& app) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : app.get_options()) {
    flags.push_back("--" + option->get_lnames().front());
  }
  const std::string meant = near_miss(argument.substr(0, argument.find('=')), flags);
  return invalid("{} is not a flag; {}", quote(argument),
                 meant.empty() ? "see --help" : "did you mean " + meant + "?");
}

}  // namespace

Result<CommandLine> parse_command_line(int argc, const char* const* argv) {
  CommandLine line;
  std::string config_file;
  int parent_fd = -1;

  CLI::App app("An opchain worker: it holds tensors and runs ops on them for clients.", "opchaind");
  app.allow_extras();
  app.footer(
      "A flag such as --memory-limit overrides the variable OPCHAIN_MEMORY_LIMIT, which overrides\n"
      "the file's key memory_limit.");
  app.set_version_flag("--version", "opchaind " OPCHAIN_VERSION, "Print the version and exit");
  app.add_option("--config", config_file, "A YAML file of settings")->type_name("PATH");
  app.add_flag("--check-config", line.check_config, "Check and print the settings, and exit");
  app.add_option("--parent-fd", parent_fd)->group("");
  std::vector<std::pair<const Setting*, const CLI::Option*>> options;
  for (const Setting& setting : settings()) {
    if (!setting.only_in_file()) options.emplace_back(&setting, add_flag(app, setting));
  }

  // CLI11 wants them last first, and would take the argument after `--flag=` as its value.
  std::vector<std::string> arguments;
  for (int n = argc - 1; n > 0; --n) {
    std::string argument = argv[n];
    if (argument.starts_with("--") && argument.find('=') == argument.size() - 1) {
      arguments.emplace_back();
      argument.pop_back();
    }
    arguments.push_back(std::move(argument));
  }

  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    line.answer = app.help();
    return line;
  } catch (const CLI::CallForVersion& version) {
    line.answer = fmt::format("{}\n", version.what());
    return line;
  } catch (const CLI::ParseError& error) {
    return invalid("{}", printable(error.what()));
  }
  if (const auto extras = app.remaining(); !extras.empty()) return unexpected(extras[0], app);

  line.config_file = config_file;
  if (app.count("--parent-fd") > 0) line.parent_fd = parent_fd;
  for (const auto& [setting, option] : options) {
    std::vector<std::string> values = option->results();
    if (values.empty()) continue;
    // The last one wins, so that a wrapper script's flags can be overridden.
    if (setting->form != Setting::Form::kList) values.erase(values.begin(), values.end() - 1);
    line.assignments.push_back({setting, std::move(values), setting->flag()});
  }
  return line;
}

}  // namespace opchain::daemon
