// Choosing and reaching workers, `status` and `session`.
#include <fmt/core.h>

#include <csignal>

#include "tests/ctl/ctl.h"
#include "tests/support/proxy.h"

namespace opchain::testing {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;
using Catch::StartsWith;
using Catch::VectorContains;

TEST_CASE("status shows a worker's counters and devices") {
  WorkerProcess worker(
      {.name = "alpha", .flags = {on_gpu() ? "--gpu-memory-limit" : "--memory-limit", "64MiB"}});
  const Cluster cluster = worker.connect();
  const Tensor x = ones({1024, 1024}, DType::kUInt8, devices_under_test(cluster)[0]);
  cluster.sync();

  const Json document = ctl_json(worker, {"status"});
  const Json& status = document.at("workers").at(0);
  CHECK(status.at("address") == worker.address());
  CHECK(status.at("name") == "alpha");
  CHECK(status.at("state") == "serving");
  CHECK(status.at("pid") == worker.process().pid());
  CHECK(status.at("incarnation").is_number_unsigned());
  CHECK(status.at("tls") == "off");
  CHECK(status.at("threads") == 2);
  CHECK(status.at("sessions") == 1);
  CHECK(status.at("objects") == 1);
  CHECK(document.at("devices").back().at("used_bytes") == 1 << 20);
  CHECK(document.at("devices").back().at("limit_bytes") == 64 << 20);

  const auto lines = lines_of(ctl_text(worker, {"status"}));
  CHECK_THAT(lines, VectorContains<std::string>("State: serving"));
  CHECK_THAT(lines.back(), StartsWith(x.device().name() + " 1 MiB") && Contains("64 MiB"));
}

TEST_CASE("Workers and the token come from options in any position, or from the environment",
          "[cpu]") {
  const WorkerProcess tcp({.name = "a"});
  const WorkerProcess local({.name = "b", .tcp = false});
  const auto names = [](const Words& words, const Words& environment = {}) {
    const Finished finished = run(ctl_command(words), environment);
    check_exit(finished, 0, "");
    const Json document = Json::parse(finished.out);
    std::string all;
    for (const Json& worker : document.at("workers")) all += worker.at("name");
    return all;
  };
  const Words environment = {"OPCHAIN_WORKERS=" + local.address() + "," + tcp.address(),
                             "OPCHAIN_TOKEN_FILE=" + tcp.token_file()};

  CHECK(names({"-w", tcp.address(), "status", "--worker", local.address(), "--json", "--token-file",
               tcp.token_file()}) == "ab");
  CHECK(names({"--json", "status"}, environment) == "ba");
  CHECK(names({"status", "--json", "-w", tcp.address(), "-w", tcp.address()}, environment) == "a");
}

TEST_CASE("One worker under two addresses counts once", "[cpu]") {
  const WorkerProcess worker;
  const Proxy alias(worker.address());
  const Cluster cluster = start_job("train", {&worker});
  const Tensor x = arange(4, cluster.devices()[0]);
  cluster.sync();
  const auto twice = [&](Words words) {
    words.insert(words.end(), {"--worker", alias.address()});
    return ctl_json(worker, words);
  };

  CHECK(column(twice({"status"}).at("workers"), "address") == Json{worker.address()});
  CHECK(twice({"session", "list"}).at("sessions").size() == 1);
  CHECK(twice({"object", "list"}).at("total") == 1);
  CHECK(twice({"job", "list"}).at("jobs").at(0).at("objects") == 1);
  const Json frame = twice({"top", "--count=1", "--interval=10ms"});
  CHECK(frame.at("workers").size() == 1);
  CHECK(frame.at("jobs").at(0).at("objects") == 1);
  CHECK(twice({"job", "close", "train"}).at("job").at("closed").size() == 1);
}

TEST_CASE("A worker that is down is reported, and the others are still shown", "[cpu]") {
  const WorkerProcess up;
  WorkerProcess down({.tcp = false});
  const Cluster cluster = up.connect();
  down.kill();

  const Finished status = ctl(up, {"-w", down.address(), "status", "--json"});
  check_exit(status, 3, down.address());
  const Json document = Json::parse(status.out);
  const Json& workers = document.at("workers");
  CHECK(workers.at(0).at("state") == "serving");
  CHECK(workers.at(1).at("state") == "unreachable");
  CHECK(workers.at(1).at("sessions").is_null());
  CHECK(workers.at(1).size() == workers.at(0).size());
  CHECK(document.at("errors").at(0).at("address") == down.address());
  CHECK(document.at("errors").at(0).at("code") == "worker_lost");

  const Finished sessions = ctl(up, {"-w", down.address(), "session", "list"});
  check_exit(sessions, 3, down.address());
  CHECK_THAT(lines_of(sessions.out).at(1), StartsWith(up.address()));

  const Finished objects = ctl(down, {"object", "list"});
  check_exit(objects, 3, down.address());
  CHECK(objects.out.empty());
}

TEST_CASE("Frozen workers cost one timeout between them", "[cpu]") {
  std::array<WorkerProcess, 4> workers;
  Words words = {"status", "--timeout", "1s"};
  for (WorkerProcess& worker : workers) {
    worker.process().signal(SIGSTOP);
    words.insert(words.end(), {"--worker", worker.address()});
  }
  Finished finished{};
  CHECK(timed([&] { finished = ctl(words); }) < workers.size() * 1s);
  for (WorkerProcess& worker : workers) {
    check_exit(finished, 3, worker.address() + " did not answer within 1s");
    worker.process().signal(SIGCONT);
  }
}

TEST_CASE("A missing or wrong token is refused", "[D7][cpu]") {
  const WorkerProcess worker;
  const Scratch scratch;
  const std::string wrong = scratch.write("token", "not-the-token-of-this-worker");
  Words words = GENERATE_REF(Words{"status"}, Words{"object", "list"}, Words{"session", "list"},
                             Words{"session", "close", "1"}, Words{"object", "inspect", "x"},
                             Words{"object", "remove", "x"}, Words{"object", "put", "x.npy"},
                             Words{"object", "get", "x", "-o", scratch / "x.npy"},
                             Words{"job", "list"}, Words{"job", "close", "x"}, Words{"drain"},
                             Words{"top", "--count=1", "--interval=10ms"});
  words.insert(words.end(), {"--worker", worker.address()});
  check_exit(ctl(words), 5, "--token-file");

  words.insert(words.end(), {"--token-file", wrong});
  const Finished finished = ctl(words);
  check_exit(finished, 5, "token");
  CHECK_THAT(finished.out + finished.err, !Contains("not-the-token") && !Contains(kToken));
}

TEST_CASE("Credentials reach a worker with TLS, also to put an object", "[D7][cpu]") {
  const WorkerProcess worker({.flags = {"--mutual-tls=true"}, .tls = Authority::usual().issue()});
  const Scratch scratch;
  const auto with_tls = [&](Words words) {
    words.insert(words.end(), {"--credentials", worker.credentials()});
    return ctl_json(worker, words);
  };
  CHECK(with_tls({"status"}).at("workers").at(0).at("tls") == "mutual");

  const Cluster cluster = worker.connect();
  publish("x", ones({3}, DType::kInt32, cluster.devices()[0])).get();
  with_tls({"object", "get", "x", "-o", scratch / "y.npy"});
  with_tls({"object", "put", scratch / "y.npy"});
  CHECK(cluster.lookup("y").fetch<std::int32_t>().get() == std::vector{1, 1, 1});

  check_exit(ctl(worker, {"status"}), 5, "TLS");
  const std::string foreign = save(Authority().issue(), scratch / "foreign");
  check_exit(ctl(worker, {"status", "--credentials", foreign}), 5, "certificate");
}

TEST_CASE("A command about one object or session refuses several workers", "[cpu]") {
  const TestCluster both(2);
  const Words command = GENERATE(
      Words{"session", "close", "1"}, Words{"object", "list", "--session", "1"},
      Words{"object", "inspect", "x"}, Words{"object", "remove", "x"},
      Words{"object", "put", "x.npy"}, Words{"object", "get", "x", "-o", "x.npy"}, Words{"drain"});
  Words words = {"--worker", both.workers[1]->address()};
  words.insert(words.end(), command.begin(), command.end());
  check_exit(ctl(*both.workers[0], words), 2, "one worker, and 2 were given");
}

TEST_CASE("A wrong command line says what is wrong", "[cpu]") {
  const WorkerProcess worker;
  const auto check = [&](const Words& words, const std::string& reason) {
    const Finished finished = ctl(worker, words);
    check_exit(finished, 2, reason);
    CHECK(finished.out.empty());
  };
  check({}, "status");
  check({"object"}, "inspect");
  check({"objects", "list"}, "unexpected: objects list");
  check({"object", "delete\x1b"}, "delete\\x1b");
  check({"status", "--timeout", "5"}, "needs a unit");
  check({"status", "--timeout", "0"}, "--timeout");
  check({"status", "--worker", "host:port"}, "host:port");
  check({"session", "close", "first"}, "not a whole number");
  check({"object", "list", "--limit", "10001"}, "10000");
  check({"object", "inspect"}, "NAME, or --session and --id");
  check({"object", "inspect", "--id", "1"}, "--session");
  check({"object", "inspect", "x", "--session", "1", "--id", "1"}, "excludes");
  check({"object", "inspect", "\xff"}, "UTF-8");
  check({"object", "get", "x"}, "--output");
  check({"object", "list", "--sort", "colour"}, "none of size, age, holder, device");
  check({"object", "list", "--larger-than", "5m"}, "--larger-than");
  check({"object", "list", "--holder", ""}, "--holder: it is empty");
  check({"job", "close", ""}, "JOB");
  check({"drain", "--undo", "--deadline", "1m"}, "excludes");
  check({"drain", "--deadline", "400d"}, "at most 365d");
  check({"top", "--interval", "0"}, "the least is 10ms");
  check({"completion", "csh"}, "none of bash, zsh, fish");
  CHECK_THAT(ctl_text(worker, {"object", "get", "--help"}), Contains("--output"));
}

TEST_CASE("A session is listed with its job until it is closed") {
  const WorkerProcess worker;
  CHECK(ctl_text(worker, {"session", "list"}) == "No sessions.\n");

  ConnectOptions options = worker.options();
  options.job_name = "train\x1b[2J";
  const Cluster cluster = connect({worker.address()}, options);
  const Tensor x = ones({1 << 20}, DType::kUInt8, devices_under_test(cluster)[0]);
  cluster.sync();

  const Json session = ctl_json(worker, {"session", "list"}).at("sessions").at(0);
  CHECK(session.at("client").at("job_name") == options.job_name);
  CHECK(session.at("client").at("pid") == ::getpid());
  CHECK(session.at("connected") == true);
  CHECK(session.at("shared_memory") == true);
  CHECK(session.at("lease_ms") == 30'000);
  CHECK(session.at("used_bytes") == 1 << 20);
  CHECK_THAT(ctl_text(worker, {"session", "list"}),
             Contains(fmt::format(R"("train\x1b[2J" (pid {} on )", ::getpid())));

  const std::string number = session.at("session").dump();
  CHECK_THAT(ctl_text(worker, {"session", "close", number}), StartsWith("Closed session"));
  CHECK(error_of([&] { x.fetch<std::uint8_t>().get(); }).code() == ErrorCode::kSessionClosed);
  CHECK(worker.becomes_empty());
  check_exit(ctl(worker, {"session", "close", number}), 4, "no session " + number);
}

// What bash offers for a line, or else the option by which it is left to offer paths.
std::string completions(const std::string& typed) {
  const std::string script = R"(
    source <("$0" completion bash)
    compopt() { echo "$2"; }
    COMP_LINE="$1 rest of the line" COMP_POINT=${#1}
    read -ra registered < <(complete -p opchainctl)
    "${registered[-2]}" "$0"
    echo "${COMPREPLY[*]}")";
  const Finished finished = run({"bash", "-c", script, ctl_command({})[0], "opchainctl " + typed});
  check_exit(finished, 0, "");
  CHECK(finished.err.empty());
  const Words lines = lines_of(finished.out);
  return lines.empty() ? "" : lines[0];
}

TEST_CASE("bash completes commands, options and their values", "[cpu]") {
  CHECK_THAT(completions(""), StartsWith("status top drain ") && !Contains("__complete"));
  CHECK(completions("job ") == "list close");
  CHECK(completions("-w [::1]:7470 --json object i") == "inspect");
  CHECK(completions("--worker status j") == "job");
  CHECK(completions("drain --d") == "--deadline");
  CHECK(completions("drain --t") == "--token-file --timeout");
  CHECK(completions("object list --sort ") == "size age holder device");
  CHECK(completions("object list --sort=a") == "age");
  CHECK(completions("object list --limit ").empty());
  CHECK(completions("object inspect -- --").empty());
  CHECK(completions("completion ") == "bash zsh fish");
  CHECK(completions("object put my\\ ") == "default");
  CHECK(completions("object put x.npy ").empty());
  CHECK(completions("object get x -o ") == "default");
  CHECK(completions("status --credentials ") == "dirnames");
}

}  // namespace
}  // namespace opchain::testing
