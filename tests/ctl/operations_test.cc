// Jobs, drains, and what a token's role lets it do.
#include <csignal>

#include "tests/ctl/ctl.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using Catch::StartsWith;

ErrorCode fate_of(const Device& device) {
  return error_of([&] { ones({1}, DType::kUInt8, device).fetch<std::uint8_t>().get(); }).code();
}

bool works(const Device& device) {
  return ones({1}, DType::kUInt8, device).fetch<std::uint8_t>().get().at(0) == 1;
}

bool comes_to_say(const Process& process, const std::string& text) {
  return eventually([&] { return process.err().contains(text); });
}

Json status_of(const WorkerProcess& worker) {
  return ctl_json(worker, {"status"}).at("workers").at(0);
}

TEST_CASE("A job is listed once for all its workers, and closed on them all", "[cpu]") {
  const WorkerProcess a;
  const WorkerProcess b;
  CHECK(ctl_text(a, {"job", "list"}) == "No jobs.\n");
  const Cluster train = start_job("train\n", {&a, &b});
  const Cluster eval = start_job("eval", {&b});
  const std::vector<Device> devices = train.devices();
  const std::vector held = {ones({1 << 20}, DType::kUInt8, devices[0]),
                            ones({1 << 20}, DType::kUInt8, devices[1])};
  train.sync();

  const Json jobs = ctl_json(a, also(b, {"job", "list"})).at("jobs");
  REQUIRE(column(jobs, "job_name") == Json::array({"eval", "train\n"}));
  CHECK(jobs[0].at("workers") == Json::array({b.address()}));
  CHECK(jobs[1].at("workers").size() == 2);
  CHECK(jobs[1].at("owners") == Json::array({"default"}));
  CHECK(jobs[1].at("objects") == 2);
  CHECK(jobs[1].at("used_bytes") == 2 << 20);
  const std::string id = jobs[1].at("job_id");
  CHECK_THAT(lines_of(ctl_text(a, also(b, {"job", "list"}))).at(2),
             StartsWith(id + R"( "train\n" default 2 )"));

  CHECK(ctl_text(a, also(b, {"job", "close", "train\n"})) ==
        "Closed 2 sessions of job " + id + " (\"train\\n\").\n");
  for (const Device& device : devices) CHECK(fate_of(device) == ErrorCode::kSessionClosed);
  CHECK(works(eval.devices()[0]));
  check_exit(ctl(a, also(b, {"job", "close", id})), 4, "no job \"" + id);
}

TEST_CASE("A name that two jobs have closes neither, and an id outranks a name", "[cpu]") {
  const WorkerProcess a;
  const WorkerProcess b;
  const Cluster first = start_job("train", {&a});
  const Cluster second = start_job("train", {&b});
  const Device device = first.devices()[0];
  const std::string id = ctl_json(a, {"job", "list"}).at("jobs").at(0).at("job_id");
  check_exit(ctl(a, also(b, {"job", "close", "train"})), 2, id);
  CHECK(works(device));

  const Cluster namesake = start_job(id, {&a});
  CHECK(ctl_json(a, also(b, {"job", "close", id})).at("job").at("job_name") == "train");
  CHECK(fate_of(device) == ErrorCode::kSessionClosed);
  CHECK(works(second.devices()[0]));
  CHECK(works(namesake.devices()[0]));
}

TEST_CASE("job close does what it can, and names the workers that it couldn't reach", "[cpu]") {
  const WorkerProcess up;
  WorkerProcess down({.tcp = false});
  const Cluster job = start_job("train", {&up});
  const Device device = job.devices()[0];
  down.kill();

  const Finished finished = ctl(up, also(down, {"job", "close", "train", "--json"}));
  check_exit(finished, 3, down.address());
  const Json closing = Json::parse(finished.out).at("job");
  CHECK(column(closing.at("closed"), "address") == Json::array({up.address()}));
  CHECK(closing.at("unreached") == Json::array({down.address()}));
  CHECK(fate_of(device) == ErrorCode::kSessionClosed);
  check_exit(ctl(up, also(down, {"job", "close", "train"})), 3, "on the workers that answered");
}

TEST_CASE("A job lives through the upgrade of each worker in turn", "[cpu]") {
  std::array<WorkerProcess, 2> workers;
  const Cluster job = start_job("train", {&workers[0], &workers[1]});
  Tensor state = ones({2}, DType::kInt32, job.devices()[0]);

  for (WorkerProcess& worker : workers) {
    Process drain(ctl_command(worker, {"drain"}));
    REQUIRE(comes_to_say(drain, "1 session left, with no deadline"));
    CHECK(status_of(worker).at("state") == "draining");
    check_exit(ctl(worker, {"status", "--check"}), 6, worker.address() + " is draining");

    REQUIRE(eventually([&] { return job.draining().size() == 1; }));
    CHECK(job.draining()[0].address == worker.address());
    state = (state + state).to_device(job.devices()[1]);
    job.remove(worker.address());
    CHECK(drain.wait() == 0);
    CHECK_THAT(drain.out(), Contains("is drained") && !Contains("published"));

    CHECK(worker.terminate() == 0);
    check_exit(ctl(worker, {"status", "--check"}), 3, worker.address());
    worker.restart();
    ctl_text(worker, {"status", "--check"});
    job.add(worker.address());
  }
  CHECK(state.fetch<std::int32_t>().get() == std::vector{4, 4});
}

struct Occupied {
  WorkerProcess worker;
  Cluster job = worker.connect();
  Device device = job.devices()[0];
};

TEST_CASE_METHOD(Occupied, "A drain's deadline closes sessions, and leaves published objects",
                 "[cpu]") {
  publish("weights", ones({2}, DType::kInt32, device)).get();
  const Finished drain = ctl(worker, {"drain", "--deadline=200ms"});
  check_exit(drain, 0, "");
  CHECK_THAT(drain.out, Contains("is drained") && Contains("would lose 1 published object:"));
  CHECK(fate_of(device) == ErrorCode::kDraining);

  const Scratch scratch;
  ctl_text(worker, {"object", "get", "weights", "-o", scratch / "w.npy"});
  check_exit(ctl(worker, {"object", "put", scratch / "w.npy"}), 6, "being drained");
  CHECK(ctl_json(worker, {"drain", "--undo"}).at("worker").at("state") == "serving");
  ctl_text(worker, {"object", "put", scratch / "w.npy"});
}

TEST_CASE_METHOD(Occupied, "Ctrl-C leaves the drain and its deadline, and says so", "[cpu]") {
  const Json begun = ctl_json(worker, {"drain", "--no-wait", "--deadline=1h"}).at("worker");
  CHECK(begun.at("sessions") == 1);
  CHECK(begun.at("drain_left_ms") > 3'000'000);

  Process drain(ctl_command(worker, {"drain"}));
  REQUIRE(comes_to_say(drain, "1 session left, to be closed in 59m"));
  drain.signal(SIGINT);
  CHECK(drain.wait() == 128 + SIGINT);
  CHECK_THAT(drain.err(),
             Contains("still draining, and its deadline stands") && Contains("--undo"));
  CHECK(status_of(worker).at("drain_left_ms") > 3'000'000);
  CHECK(works(device));
}

TEST_CASE_METHOD(Occupied, "A wait for a drain fails if that is undone, or its worker dies",
                 "[cpu]") {
  Process undone(ctl_command(worker, {"drain"}));
  REQUIRE(comes_to_say(undone, "1 session left"));
  CHECK_THAT(ctl_text(worker, {"drain", "--undo"}), Contains("is serving"));
  CHECK(undone.wait() == 1);
  CHECK_THAT(undone.err(), Contains("undone"));

  Process orphaned(ctl_command(worker, {"drain"}));
  REQUIRE(comes_to_say(orphaned, "1 session left"));
  worker.kill();
  CHECK(orphaned.wait() == 3);
  worker.restart();  // Or the job would wait out its lease.
}

TEST_CASE("A client's token sees and ends only what is its own", "[cpu]") {
  const Scratch files;
  const auto secret = [&](const std::string& name, const std::string& contents) {
    std::string path = files.write(name, contents);
    std::filesystem::permissions(path, std::filesystem::perms::owner_read);
    return path;
  };
  const std::string token = "the-token-of-alice-herself";
  const std::string token_file = secret("token", token);
  const WorkerProcess worker(
      {.flags = {"--named-tokens", secret("tokens.yaml", "alice: {token: " + token + "}")}});
  const auto alice = [&](Words words) {
    words.insert(words.end(), {"-w", worker.address(), "--token-file", token_file, "--json"});
    return ctl(words);
  };
  const auto sees = [&](const Words& words, const std::string& key) {
    const Finished finished = alice(words);
    check_exit(finished, 0, "");
    return Json::parse(finished.out).at(key);
  };

  const Cluster theirs = start_job("theirs", {&worker});
  const Cluster hers = connect({worker.address()}, {.token_file = token_file, .job_name = "hers"});
  const std::vector held = {ones({1}, DType::kInt8, theirs.devices()[0]),
                            ones({2}, DType::kInt8, hers.devices()[0])};
  publish("shared", held[0]).get();
  hers.sync();
  const Json objects = ctl_json(worker, {"object", "list"}).at("objects");
  REQUIRE(column(objects, "owner") == Json::array({"default", "default", "alice"}));
  const std::string session = objects[1].at("session").dump();
  const std::string id = objects[1].at("id").dump();

  CHECK(sees({"status", "--check"}, "workers").at(0).at("sessions") == 2);
  CHECK(column(sees({"session", "list"}, "sessions"), "owner") == Json::array({"alice"}));
  CHECK(column(sees({"job", "list"}, "jobs"), "job_name") == Json::array({"hers"}));
  CHECK(column(sees({"top", "--count=1", "--interval=10ms"}, "jobs"), "job_name") ==
        Json::array({"hers"}));
  CHECK(column(sees({"object", "list"}, "objects"), "name") == Json::array({"shared", nullptr}));
  CHECK(sees({"object", "list", "--holder=theirs"}, "total") == 1);
  sees({"object", "inspect", "shared"}, "object");
  sees({"object", "get", "shared", "-o", files / "copy.npy"}, "object");
  sees({"object", "put", files / "copy.npy"}, "object");
  sees({"object", "remove", "copy"}, "object");

  check_exit(alice({"object", "list", "--session", session}), 4, "no session");
  check_exit(alice({"object", "inspect", "--session", session, "--id", id}), 4, "no session");
  check_exit(alice({"object", "get", "--session", session, "--id", id, "-o", files / "x.npy"}), 4,
             "no session");
  check_exit(alice({"session", "close", session}), 4, "no session");
  check_exit(alice({"job", "close", "theirs"}), 4, "no job");
  check_exit(alice({"object", "remove", "shared"}), 5, "shared");
  check_exit(alice({"object", "put", files / "copy.npy", "--name", "shared"}), 5, "shared");
  check_exit(alice({"drain"}), 5, "admin");
  check_exit(alice({"drain", "--undo"}), 5, "admin");
  CHECK(status_of(worker).at("state") == "serving");

  CHECK(sees({"job", "close", "hers"}, "job").at("closed").size() == 1);
  CHECK(works(theirs.devices()[0]));
}

}  // namespace
}  // namespace opchain::testing
