// opchainctl: the command line, and which function each command runs.
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <grpc/support/log.h>

#include <functional>

#include "client/ctl/arguments.h"
#include "client/ctl/commands.h"
#include "client/ctl/completion/completion.h"
#include "core/limits.h"
#include "core/system/environment.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kDefaultListLimit = 1000;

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
    add_worker_commands();
    add_diagnosis_commands();
    add_object_commands(*app_.add_subcommand("object", "Look at, copy and remove tensors"));
    add_session_commands(*app_.add_subcommand("session", "List and close clients' sessions"));
    add_job_commands(*app_.add_subcommand("job", "List and close jobs, across workers"));
    add_credentials_commands(
        *app_.add_subcommand("credentials", "Make a cluster's certificates and tokens"));
    add_completion_command();
  }

  ExitCode run(int argc, char** argv) {
    if (argc > 1 && argv[1] == kCompleteCommand) {
      fmt::print("{}", complete(app_, std::vector<std::string>(argv + 2, argv + argc)));
      return ExitCode::kSuccess;
    }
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
    add_repeatable(app_, "-w,--worker", "ADDRESS", global_.workers,
                   "unix:PATH, [NAME@]host:port or all:NAME[:PORT]; repeatable\n"
                   "(default: OPCHAIN_WORKERS, or else this machine's default socket)");
    app_.add_option("--token-file", global_.token_file,
                    "A token, needed on TCP (default: OPCHAIN_TOKEN_FILE)")
        ->type_name("FILE");
    app_.add_option("--credentials", global_.credentials,
                    "A user's folder, for TLS and its token (default: OPCHAIN_CREDENTIALS)")
        ->type_name("DIR");
    add_duration(app_, "--timeout", global_.timeout,
                 fmt::format("How long a worker may stay silent, as in 500ms (default: {})",
                             format_duration(kDefaultTimeout)),
                 1ms);
    app_.add_flag("--json", global_.json, "Print one JSON document");
  }

  void add_worker_commands() {
    add_command(app_, "status", "Show workers and their devices", [this](Printer& out) {
      show_status(global_, check_, out);
    }).add_flag("--check", check_, "Fail unless every worker is serving");

    CLI::App& top = add_command(app_, "top", "Watch the load of workers and jobs",
                                [this](Printer& out) { show_top(global_, top_, out); });
    add_duration(top, "--interval", top_.interval, "The time between frames (default: 1s)", 10ms);
    add_number(top, "--count", top_.count, "End after so many frames (default: at Ctrl-C)");

    CLI::App& drain =
        add_command(app_, "drain", "Make a worker refuse new sessions, and wait until it has none",
                    [this](Printer& out) { drain_worker(global_, drain_, out); });
    auto* deadline = add_duration(drain, "--deadline", drain_.deadline,
                                  "Close the sessions that are left after so long, as in 10m");
    auto* no_wait = drain.add_flag("--no-wait", drain_.no_wait, "Return at once")->option_text(" ");
    drain.add_flag("--undo", drain_.undo, "Or: take sessions again")
        ->option_text(" ")
        ->excludes(deadline, no_wait);
  }

  void add_diagnosis_commands() {
    const std::string only_job = "Only this job, by id or name";
    CLI::App& why = add_command(app_, "why", "Follow waits across workers to their root cause",
                                [this](Printer& out) { explain_waits(global_, why_, out); });
    add_text(why, "--job", "JOB", why_.job, only_job);

    CLI::App& trace = add_command(app_, "trace", "Record a Perfetto timeline of all workers",
                                  [this](Printer& out) { record_trace(global_, trace_, out); });
    add_output(trace, trace_.path, "The file to write");
    add_duration(trace, "--duration", trace_.duration,
                 fmt::format("How long to record, unless Ctrl-C comes first (default: {})",
                             format_duration(trace_.duration)),
                 1ms);
    add_text(trace, "--job", "JOB", trace_.job, only_job);
  }

  // A name can be any text, so a session's object is spelt with options.
  void add_object_options(CLI::App& command) {
    auto* name = command.add_option("NAME", object_.name, "A published name")->option_text(" ");
    auto* session = add_number(command, "--session", object_.session, "Or: a session's number,");
    auto* id = add_number(command, "--id", object_.id, "and the id of one of its objects");
    session->needs(id)->excludes(name);
    id->needs(session);
  }

  void add_list_options(CLI::App& list) {
    list.add_flag("--published", list_.published_only, "Only published objects")
        ->option_text(" ")
        ->excludes(add_number(list, "--session", list_.session, "Or: only this session's"));
    add_parsed(list, "--larger-than", "SIZE", list_.larger_than_bytes,
               "Only those with more storage, as in 100MiB", parse_bytes);
    add_duration(list, "--older-than", list_.older_than, "Only those that are older, as in 2h");
    add_text(list, "--holder", "HOLDER", list_.holder,
             "Only those of a job, by id or name, or of a token, by name");
    add_text(list, "--device", "DEVICE", list_.device,
             "Only those on a device, as in cuda:1, or on any of a kind, as in cuda");
    add_choice(list, "--sort", list_.sort, {"size", "age", "holder", "device"},
               "Make one list of all workers', with the largest or oldest first");
    add_number(list, "--limit", list_.limit,
               fmt::format("The most to list: per worker, or in all with --sort (default: {})",
                           kDefaultListLimit),
               Limits::kMaxListedObjects);
  }

  void add_object_commands(CLI::App& family) {
    add_list_options(add_command(family, "list", "List published and sessions' objects",
                                 [this](Printer& out) { list_objects(global_, list_, out); }));

    add_object_options(
        add_command(family, "inspect", "Show an object, with statistics and its first elements",
                    [this](Printer& out) { inspect_object(global_, object_, out); }));

    CLI::App& get = add_command(family, "get", "Copy an object into a file",
                                [this](Printer& out) { get_object(global_, object_, file_, out); });
    add_object_options(get);
    add_output(get, file_.path, "The .npy or .safetensors file to write");
    get.add_option("--tensor", file_.tensor, "Its name in a safetensors file (default: NAME)")
        ->type_name("KEY");

    CLI::App& put =
        add_command(family, "put", "Publish a tensor from a file",
                    [this](Printer& out) { put_object(global_, file_, object_.name, out); });
    put.add_option("FILE", file_.path, "An .npy or safetensors file")
        ->type_name("FILE")
        ->option_text(" ")
        ->required();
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

  void add_job_commands(CLI::App& family) {
    add_command(family, "list", "List jobs, with what they hold on all workers",
                [this](Printer& out) { list_jobs(global_, out); });
    CLI::App& close = add_command(family, "close", "End a job's sessions on all workers",
                                  [this](Printer& out) { close_job(global_, job_, out); });
    add_text(close, "JOB", " ", job_, "Its id, or a name that no other job has")->required();
  }

  void add_credentials_commands(CLI::App& family) {
    CLI::App& create =
        add_command(family, "create", "Make an authority, or add nodes and users under it",
                    [this](Printer& out) { create_credentials(credentials_, out); });
    create.add_option("DIR", credentials_.folder, "The folder to make, or to add to")
        ->type_name("DIR")
        ->option_text(" ")
        ->required();
    add_repeatable(create, "--node", "NAME[=HOST,...]", credentials_.nodes,
                   "A worker, with any other names and addresses that it is dialled by");
    add_repeatable(create, "--client", "NAME[=QUOTA]", credentials_.clients,
                   "A user who runs jobs, as in alice=16GiB");
    add_repeatable(create, "--admin", "NAME", credentials_.admins, "A user who may do anything");
    add_number(create, "--days", credentials_.days,
               fmt::format("How long new certificates last (default: {})", credentials_.days));
  }

  void add_completion_command() {
    const auto print = [this](Printer& out) {
      const std::string script(completion_script(shell_));
      out.lines("script", text_value(script),
                absl::StrSplit(absl::StripSuffix(script, "\n"), '\n'));
    };
    CLI::App& command = add_command(app_, "completion", "Print a shell's completion script", print);
    add_choice(command, "SHELL", shell_, {"bash", "zsh", "fish"}, "")->required();
  }

  CLI::App app_{"Inspects and manages opchain workers.", "opchainctl"};
  Command command_;
  GlobalOptions global_;
  ObjectOptions object_;
  ListOptions list_{.limit = kDefaultListLimit};
  FileOptions file_;
  TopOptions top_;
  DrainOptions drain_;
  WhyOptions why_;
  TraceOptions trace_;
  CredentialsOptions credentials_;
  bool check_ = false;
  std::uint64_t session_ = 0;
  std::string job_;
  std::string shell_;
};

}  // namespace
}  // namespace opchain::ctl

int main(int argc, char** argv) {
  // gRPC's own lines would repeat our errors less clearly, and scribble over `top`.
  if (opchain::environment_variable("GRPC_VERBOSITY").empty()) {
    gpr_set_log_function([](gpr_log_func_args* /*line*/) {});
  }
  return static_cast<int>(opchain::ctl::CommandLine().run(argc, argv));
}
