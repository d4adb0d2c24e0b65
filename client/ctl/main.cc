// opchainctl: the command line, and which function each command runs.
#include <absl/strings/str_join.h>
#include <CLI/CLI.hpp>

#include <charconv>
#include <functional>
#include <limits>

#include "client/ctl/commands.h"
#include "core/limits.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

constexpr std::uint64_t kDefaultListLimit = 1000;

// CLI11's own conversion would read 010 as 8, and -1 as a very large number.
CLI::Option* add_number(CLI::App& app, const std::string& name, std::uint64_t& number,
                        const std::string& help,
                        std::uint64_t most = std::numeric_limits<std::uint64_t>::max()) {
  const auto store = [name, most, &number](const std::string& text) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size() || number == 0) {
      throw CLI::ValidationError(name, quote(text) + " is not a whole number from 1");
    }
    if (number > most) throw CLI::ValidationError(name, fmt::format("the most is {}", most));
  };
  return app.add_option_function<std::string>(name, store, help)->option_text("N");
}

ExitCode refuse(std::string_view reason) {
  fmt::print(stderr, "opchainctl: {}\nAdd --help for the usage.\n", printable(reason));
  return ExitCode::kUsage;
}

class CommandLine {
 public:
  CommandLine() {
    // Subcommands inherit these. With a limit of one, an object may be called "status".
    app_.fallthrough()->require_subcommand(0, 1);
    app_.footer("Options such as --worker and --json may come before or after the command.");
    add_global_options();
    add_command(app_, "status", "Show workers and their devices",
                [this](Printer& out) { show_status(global_, out); });
    add_object_commands(*app_.add_subcommand("object", "Look at, copy and remove tensors"));
    add_session_commands(*app_.add_subcommand("session", "List and close clients' sessions"));
  }

  ExitCode run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return ExitCode::kSuccess;
    } catch (const CLI::ExtrasError&) {
      // CLI11's own message lists them backwards.
      return refuse("unexpected: " + absl::StrJoin(app_.remaining(/*recurse=*/true), " "));
    } catch (const CLI::ParseError& error) {
      return refuse(error.what());
    }
    if (!command_) {
      fmt::print(stderr, "{}", app_.help());
      return ExitCode::kUsage;
    }

    Printer printer(global_.json);
    try {
      command_(printer);
    } catch (const Error& error) {
      printer.error(Status(error));
    } catch (const std::exception& error) {
      printer.error(failure(ErrorCode::kInternal, "{}", error.what()));
    }
    return printer.finish();
  }

 private:
  using Command = std::function<void(Printer&)>;

  CLI::App& add_command(CLI::App& family, const std::string& verb, const std::string& help,
                        const Command& command) {
    return *family.add_subcommand(verb, help)->callback([this, command] { command_ = command; });
  }

  void add_global_options() {
    app_.set_version_flag("--version", "opchainctl " OPCHAIN_VERSION);
    app_.add_option("-w,--worker", global_.workers,
                    "unix:PATH or host:port; repeatable\n"
                    "(default: OPCHAIN_WORKERS, or else this machine's default socket)")
        ->option_text("ADDRESS")
        ->allow_extra_args(false);
    app_.add_option("--token-file", global_.token_file,
                    "The workers' token, needed on TCP (default: OPCHAIN_TOKEN_FILE)")
        ->type_name("FILE");
    const auto store_timeout = [this](const std::string& text) {
      const Result<std::chrono::milliseconds> timeout = parse_duration(text);
      if (!timeout.ok()) throw CLI::ValidationError("--timeout", timeout.status().message());
      if (timeout->count() == 0) throw CLI::ValidationError("--timeout", "the least is 1ms");
      global_.timeout = *timeout;
    };
    app_.add_option_function<std::string>(
            "--timeout", store_timeout,
            fmt::format("How long a worker may stay silent, as in 500ms (default: {})",
                        format_duration(kDefaultTimeout)))
        ->type_name("DURATION");
    app_.add_flag("--json", global_.json, "Print one JSON document");
  }

  // A name can be any text, so a session's object is spelt with options.
  void add_object_options(CLI::App& command) {
    auto* name = command.add_option("NAME", object_.name, "A published name")->option_text(" ");
    auto* session = add_number(command, "--session", object_.session, "Or: a session's number,");
    auto* id = add_number(command, "--id", object_.id, "and the id of one of its objects");
    session->needs(id)->excludes(name);
    id->needs(session);
  }

  void add_object_commands(CLI::App& family) {
    CLI::App& list = add_command(family, "list", "List published and sessions' objects",
                                 [this](Printer& out) { list_objects(global_, list_, out); });
    list.add_flag("--published", list_.published_only, "Only published objects")
        ->option_text(" ")
        ->excludes(add_number(list, "--session", list_.session, "Or: only this session's"));
    add_number(list, "--limit", list_.limit,
               fmt::format("The most to list per worker (default: {})", kDefaultListLimit),
               Limits::kMaxListedObjects);

    add_object_options(
        add_command(family, "inspect", "Show an object, with statistics and its first elements",
                    [this](Printer& out) { inspect_object(global_, object_, out); }));

    CLI::App& get = add_command(family, "get", "Copy an object into a file",
                                [this](Printer& out) { get_object(global_, object_, file_, out); });
    add_object_options(get);
    get.add_option("-o,--output", file_.path, "The .npy or .safetensors file to write (required)")
        ->option_text("FILE")
        ->required();
    get.add_option("--tensor", file_.tensor, "Its name in a safetensors file (default: NAME)")
        ->type_name("KEY");

    CLI::App& put =
        add_command(family, "put", "Publish a tensor from a file",
                    [this](Printer& out) { put_object(global_, file_, object_.name, out); });
    put.add_option("FILE", file_.path, "An .npy or safetensors file")->option_text(" ")->required();
    put.add_option("--name", object_.name,
                   "The name to publish, or to replace (default: KEY, or else the file's stem)")
        ->type_name("NAME");
    put.add_option("--tensor", file_.tensor, "Which tensor, if the file holds several")
        ->type_name("KEY");

    add_command(family, "remove", "Withdraw a published name",
                [this](Printer& out) { remove_object(global_, object_.name, out); })
        .add_option("NAME", object_.name, "A published name")
        ->option_text(" ")
        ->required();
  }

  void add_session_commands(CLI::App& family) {
    add_command(family, "list", "List sessions, with their jobs and memory",
                [this](Printer& out) { list_sessions(global_, out); });
    CLI::App& close = add_command(family, "close", "End a session and free all that it holds",
                                  [this](Printer& out) { close_session(global_, session_, out); });
    add_number(close, "SESSION", session_, "Its number, from `session list`")
        ->option_text(" ")
        ->required();
  }

  CLI::App app_{"Inspects and manages opchain workers.", "opchainctl"};
  Command command_;
  GlobalOptions global_;
  ObjectOptions object_;
  ListOptions list_{.limit = kDefaultListLimit};
  FileOptions file_;
  std::uint64_t session_ = 0;
};

}  // namespace
}  // namespace opchain::ctl

int main(int argc, char** argv) {
  return static_cast<int>(opchain::ctl::CommandLine().run(argc, argv));
}
