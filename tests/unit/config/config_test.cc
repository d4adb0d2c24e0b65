#include <algorithm>
#include <catch2/catch.hpp>
#include <list>

#include "core/system/resources.h"
#include "daemon/config/load.h"
#include "tests/support/scratch.h"
#include "tests/unit/system/results.h"
#include "tests/unit/system/scoped_variable.h"

namespace opchain::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;
using daemon::Config;
using daemon::LoadedConfig;
using daemon::Setting;
using Flags = std::vector<std::string>;
using namespace std::chrono_literals;

constexpr char kToken[] = "a-token-for-the-tests";

// A folder with a token, and none of the settings of whoever runs the tests.
class Clean {
 public:
  Clean() {
    unset_.emplace_back("OPCHAIN_CONFIG", "");
    for (const Setting& setting : daemon::settings()) unset_.emplace_back(setting.variable(), "");
  }

  static Result<LoadedConfig> load(const Flags& flags) {
    std::vector<const char*> argv = {"opchaind"};
    for (const std::string& flag : flags) argv.push_back(flag.c_str());
    const auto line = daemon::parse_command_line(static_cast<int>(argv.size()), argv.data());
    return line.ok() ? daemon::load_config(*line) : line.status();
  }
  static Config config_of(const Flags& flags) { return value_of(load(flags)).config; }
  Flags file(std::string_view yaml) const { return {"--config", scratch.write("w.yaml", yaml)}; }

  const Scratch scratch;
  const std::string token_file = scratch.write("token", kToken);

 private:
  std::list<ScopedVariable> unset_;
};

TEST_CASE_METHOD(Clean, "with no settings a worker has only the default socket and no files") {
  for (const Flags& flags : {Flags{}, file("# nothing\nlimits:\n")}) {
    const Config config = config_of(flags);
    CHECK(config.listen == std::vector{default_address()});
    CHECK(config.data_dir.empty());
    CHECK_FALSE(config.trusted_network);
    CHECK(config.threads == available_cpus());
    CHECK(config.memory_limit_bytes == default_memory_limit_bytes());
  }
}

TEST_CASE_METHOD(Clean, "flags override variables which override the file") {
  const ScopedVariable path("OPCHAIN_CONFIG",
                            file("threads: 1\nname: file\nlog_level: WARN\nlisten: unix:/a\n"
                                 "trusted_network: true\ndata_dir: absent\n")[1]);
  const ScopedVariable threads("OPCHAIN_THREADS", "2");
  const ScopedVariable name("OPCHAIN_NAME", "variable");
  const ScopedVariable listen("OPCHAIN_LISTEN", "unix:/b, unix:/c");
  const Config config =
      config_of({"--threads", "9", "--threads=3", "--trusted-network=false", "--data-dir", ""});
  CHECK(config.threads == 3);
  CHECK(config.name == "variable");
  CHECK(config.log_level == "warning");
  CHECK(config.listen == std::vector<Address>{{"/b"}, {"/c"}});
  CHECK_FALSE(config.trusted_network);
  CHECK(config.data_dir.empty());
  CHECK(config_of({"--data-dir=", "--threads=4"}).threads == 4);
  CHECK(config_of({"--listen", "unix:/d", "--listen", "unix:/e,f", "--data-dir=."}).listen ==
        std::vector<Address>{{"/d"}, {"/e,f"}});
}

TEST_CASE_METHOD(Clean, "GPUs are chosen by a word or by their numbers") {
  CHECK(config_of({}).gpus.kind == daemon::GpuChoice::Kind::kAuto);
  CHECK(config_of({"--gpus=None"}).gpus.kind == daemon::GpuChoice::Kind::kNone);
  CHECK(config_of({"--gpus=all"}).gpus.kind == daemon::GpuChoice::Kind::kRequired);
  CHECK(config_of({"--gpus=2, 0"}).gpus.ordinals == std::vector{2, 0});
  CHECK(config_of({"--gpus=cuda:1", "--gpus=3"}).gpus.ordinals == std::vector{1, 3});
}

TEST_CASE_METHOD(Clean, "paths in the file are relative to the file") {
  fs::create_directory(scratch / "data");
  const Config config = config_of(file("token_file: token\ndata_dir: data\nlisten: [unix:s]\n"));
  CHECK(config.tokens.at(0).secret == kToken);
  CHECK(config.data_dir == scratch / "data");
  CHECK(config.listen[0].path == scratch / "s");
}

TEST_CASE_METHOD(Clean, "every field of Limits can be set in the file") {
  const Limits limits =
      config_of(file("limits:\n  placeholder_timeout: 1.5s\n  pool_bytes: 0\n  chain_ops: 7\n"))
          .limits;
  CHECK(limits.placeholder_timeout == 1500ms);
  CHECK(limits.pool_bytes == 0);
  CHECK(limits.chain_ops == 7);
  // Fails when a field is added without its row in the table of settings.
  CHECK(std::ranges::count_if(daemon::settings(), &Setting::only_in_file) ==
        sizeof(Limits) / sizeof(std::size_t));
}

TEST_CASE_METHOD(Clean, "line endings and a byte order mark don't change a file's meaning") {
  for (const char* yaml : {"\xef\xbb\xbfthreads: 3\r\nname: w\r\n", "# a\rthreads: 3\rname: w\r"}) {
    const Config config = config_of(file(yaml));
    CHECK(config.threads == 3);
    CHECK(config.name == "w");
  }
}

TEST_CASE_METHOD(Clean, "a mistake in the file names its line and key") {
  const std::pair<const char*, const char*> cases[] = {
      {"\nmemory_limt: 1GiB", ":2: \"memory_limt\" is not a setting; did you mean memory_limit?"},
      {"dataDir: .", "did you mean data_dir?"},
      {"peer_timeout: 1s", "did you mean peer_timeout, under limits?"},
      {"limits:\n  threads: 1", "did you mean threads, at the top level?"},
      {"colour: red", ":1: \"colour\" is not a setting; --check-config"},
      {"threads: 1\nname: a\nthreads: 2", ":3: threads is already set on line 1"},
      {"limits:\n  chain_ops: 1\n  chain_ops: 2", ":3: limits.chain_ops is already set on line 2"},
      {"\nthreads: 0", ":2: threads: \"0\" is not a whole number"},
      {"threads: -1", ":1: threads: \"-1\" is not a whole number"},
      {"threads: [1]", ":1: threads: it takes a single value"},
      {"token_file:\nname: a", ":1: token_file: it has no value"},
      {"token_file: absent", ":1: token_file: cannot read"},
      {"data_dir: token", "token\" is not a folder"},
      {"memory_limit: 2G", ":1: memory_limit: \"2G\" is ambiguous"},
      {"limits:\n  peer_timeout: 10", ":2: limits.peer_timeout: \"10\" needs a unit"},
      {"trusted_network: maybe", "neither true nor false"},
      {"log_level: loud", "not one of trace"},
      {"name: \"a\\nb\"", "not printable"},
      {"advertise: 0.0.0.0:7470", "a peer can't dial"},
      {"listen: [unix:/a, unix:/a]", "given twice"},
      {"listen: &self [*self]", "a list of values"},
      {"listen:\n  - [::1]:7470", "needs its quotes"},
      {"name: a\nthreads: 1: 2", ":2: not valid YAML"},
      {"limits:\n\tchain_ops: 1", "not tabs"},
      {"name: a\nthreads:\u00a01\nlog_level: info", "no-break space"},
      {"threads:4", ":1: expected lines of the form"},
      {"name: a\n---\nthreads: 1", "one YAML document"},
      {",", "one YAML document"}};
  for (const auto& [yaml, expected] : cases) {
    CHECK_THAT(error_of(load(file(yaml))), Contains(scratch / "w.yaml") && Contains(expected));
  }
}

TEST_CASE_METHOD(Clean, "a mistake in a flag or a variable names it") {
  CHECK_THAT(error_of(load({"--memory_limit=1GiB"})), Contains("did you mean --memory-limit?"));
  CHECK_THAT(error_of(load({"w.yaml"})), Contains("\"w.yaml\" is not a flag"));
  CHECK_THAT(error_of(load({"--threads"})), Contains("--threads"));
  CHECK_THAT(error_of(load({"--shutdown-grace", "soon"})), Contains("--shutdown-grace: \"soon\""));
  CHECK_THAT(error_of(load({"--config", scratch / "absent"})), Contains("cannot read"));

  const ScopedVariable misspelt("OPCHAIN_THREAD", "1");
  const ScopedVariable for_clients("OPCHAIN_WORKERS", "node1");
  CHECK(config_of({}).warnings ==
        std::vector<std::string>{"ignoring OPCHAIN_THREAD; did you mean OPCHAIN_THREADS?"});
  const ScopedVariable wrong("OPCHAIN_THREADS", "many");
  CHECK_THAT(error_of(load({})), Contains("OPCHAIN_THREADS: \"many\""));
}

TEST_CASE_METHOD(Clean, "every TCP listener needs a token") {
  for (const char* address : {"127.0.0.1:0", "127.8.8.8", "[::1]", "localhost"}) {
    CHECK_THAT(error_of(load({"--listen", address, "--trusted-network"})), Contains("a token"));
    CHECK(config_of({"--listen", address, "--token-file", token_file}).tokens.at(0).secret ==
          kToken);
  }
}

TEST_CASE_METHOD(Clean, "listening beyond loopback needs a trusted network") {
  // The resolver reads the last one as 0.0.0.0, though it looks like a name.
  for (const char* address : {"0.0.0.0", "[::]", "192.0.2.1", "[::ffff:192.0.2.1]", "0x0"}) {
    Flags flags = {"--listen=127.0.0.1", "--listen", address, "--token-file", token_file};
    CHECK_THAT(error_of(load(flags)), Contains(address) && Contains("trusted_network"));
    flags.emplace_back("--trusted-network");
    CHECK(config_of(flags).listen.size() == 2);
  }
}

TEST_CASE_METHOD(Clean, "a worker that listens everywhere is named after its host") {
  const auto name = [&](const char* listener) {
    return worker_name(config_of({listener, "--trusted-network", "--token-file", token_file}));
  };
  std::string host;
  std::ifstream("/proc/sys/kernel/hostname") >> host;
  CHECK(name("--listen=0.0.0.0") == host + ":7470");
  CHECK(name("--listen=[::]:7472") == host + ":7472");
  CHECK(name("--listen=127.0.0.1") == "127.0.0.1:7470");
}

TEST_CASE_METHOD(Clean, "the settings in force are shown as a file that loads without the token") {
  const std::string shown = daemon::describe(value_of(load(
      {"--token-file", token_file, "--listen=[::1]", "--name=a: \"b\"", "--memory-limit=1.5GiB"})));
  CHECK_THAT(shown, Contains("# --memory-limit") && !Contains(kToken));
  const Config again = config_of(file(shown));
  CHECK(again.listen == std::vector<Address>{{"", "::1"}});
  CHECK(again.name == "a: \"b\"");
  CHECK(again.memory_limit_bytes == 1536 * kMiB);
}

TEST_CASE_METHOD(Clean, "only a command line that starts a worker gives a Config") {
  const auto configure = [](const char* flag) {
    const char* const argv[] = {"opchaind", flag};
    return daemon::configure(2, argv);
  };
  for (const char* flag : {"--help", "--version", "--check-config"}) {
    CHECK(std::get<int>(configure(flag)) == 0);
  }
  CHECK(std::get<int>(configure("--threads=0")) == 2);
  CHECK(std::get<Config>(configure("--parent-fd=3")).parent_fd == 3);
}

TEST_CASE_METHOD(Clean, "the example configurations load") {
  for (const auto& example : fs::directory_iterator(OPCHAIN_SOURCE_DIR "/config")) {
    // Their credentials and data folder exist only on a deployed machine.
    CHECK(error_of(load({"--config", example.path(), "--token-file", token_file, "--credentials",
                         "", "--mutual-tls=false", "--trusted-network", "--data-dir",
                         scratch.path()})) == "no error");
  }
}

TEST_CASE("the manual and the reference file name every setting") {
  for (const char* name : {"docs/configuration.md", "config/reference.yaml"}) {
    std::ifstream file(fs::path(OPCHAIN_SOURCE_DIR) / name);
    const std::string text(std::istreambuf_iterator<char>(file), {});
    for (const Setting& setting : daemon::settings()) {
      INFO(name << " lacks " << setting.key);
      CHECK(text.contains(setting.key.substr(setting.key.find('.') + 1)));
    }
  }
}

}  // namespace
}  // namespace opchain::testing
