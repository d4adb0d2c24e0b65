// opchainctl trace, and the file that it writes.
#include <csignal>
#include <list>

#include "tests/diagnosis/diagnosis_test.h"

namespace {

std::size_t times_logged(WorkerProcess& worker, const std::string& line) {
  const std::string log = worker.process().err();
  std::size_t count = 0;
  for (auto at = log.find(line); at != std::string::npos; at = log.find(line, at + 1)) ++count;
  return count;
}

struct Timeline {
  std::vector<Json> select(const std::string& phase, const std::string& name_prefix = "") const {
    std::vector<Json> found;
    for (const Json& event : events) {
      if (event["ph"] == phase && event["name"].get<std::string>().starts_with(name_prefix)) {
        found.push_back(event);
      }
    }
    return found;
  }
  // `what` is "process_name" or "thread_name".
  std::string title(const std::string& what, const Json& event) const {
    for (const Json& name : select("M", what)) {
      if (name["tid"] == event[what == "process_name" ? "pid" : "tid"]) return name["args"]["name"];
    }
    return "";
  }
  // The event of that category that an end of an arrow lies in.
  Json around(const Json& end, const std::string& category) const {
    for (const Json& span : select("X")) {
      if (span["tid"] == end["tid"] && span["cat"] == category && span["ts"] <= end["ts"] &&
          end["ts"] < end_of(span)) {
        return span;
      }
    }
    return nullptr;
  }
  static double end_of(const Json& span) {
    return span["ts"].get<double>() + span["dur"].get<double>();
  }

  // Perfetto drops a span that overlaps another of its track without lying inside it.
  void check_nesting() const {
    std::map<int, std::vector<double>> open_ends;
    std::vector<Json> spans = select("X");
    std::ranges::stable_sort(spans, {}, [](const Json& span) { return span["ts"].get<double>(); });
    for (const Json& span : spans) {
      std::vector<double>& ends = open_ends[span["tid"]];
      while (!ends.empty() && ends.back() <= span["ts"]) ends.pop_back();
      INFO(span.dump());
      REQUIRE(ends.size() == (span["cat"] == "wait" ? 1 : 0));
      REQUIRE((ends.empty() || end_of(span) <= ends.back() + 1e-4));
      ends.push_back(end_of(span));
    }
  }

  Json events;
};

// A trace that goes on until it is finished with Ctrl-C.
class Tracing {
 public:
  explicit Tracing(const TestCluster& test, Words words = {}) {
    words.insert(words.begin(), {"--json", "trace", "-o", path(), "--duration", "1h"});
    std::vector<std::size_t> before;
    before.reserve(test.workers.size());
    for (const auto& worker : test.workers) before.push_back(times_logged(*worker, kStarted));
    tool.emplace(on_all(test, words));
    for (std::size_t n = 0; n < before.size(); ++n) {
      REQUIRE(eventually([&] { return times_logged(*test.workers[n], kStarted) > before[n]; }));
    }
  }

  std::string path() const { return folder / "trace.json"; }
  Timeline finish(int status = 0) {
    tool->signal(SIGINT);
    REQUIRE(tool->wait() == status);
    summary = Json::parse(tool->out())["trace"];
    return {Json::parse(folder.read("trace.json")).at("traceEvents")};
  }

  Scratch folder;
  std::optional<Process> tool;
  Json summary;

 private:
  static constexpr char kStarted[] = "a trace has started";
};

}  // namespace

TEST_CASE("a trace shows ops, compiles, transfers and collectives of all workers on one clock") {
  const TestCluster test(3);
  const oc::Group group(test.devices);
  const auto step = group.function(
      [](const oc::Rank& rank, const oc::Tensor& x) { return rank.all_gather(x); }, "step");
  Tracing tracing(test);

  const oc::Tensor x = oc::tanh(oc::ones({1 << 18}, oc::DType::kFloat32, test.devices[0]));
  const std::vector<oc::Tensor> parts{x, x.to_device(test.devices[1]),
                                      x.to_device(test.devices[2])};
  step(group.all_reduce(parts));
  // The second and third wait beside the first.
  for (int tag = 0; tag < 3; ++tag) group[2].recv(1, tag);
  for (int tag = 0; tag < 3; ++tag) group[1].send(parts[1], 2, tag);
  test.cluster.sync();
  const Timeline timeline = tracing.finish();

  CHECK(column(tracing.summary["workers"], "dropped") == Json{0, 0, 0});
  timeline.check_nesting();
  const Json tanh = timeline.select("X", "tanh(float32(262144").at(0);
  CHECK(timeline.title("process_name", tanh) == "w1");
  CHECK_THAT(timeline.title("thread_name", tanh),
             Catch::Matches(R"(test \(pid .*: chain \d+ ops)"));
  CHECK(timeline.select("X", "all_gather(").size() == 3);

  // The tanh waits for its kernel.
  std::vector<Json> compiles = timeline.select("X", "compile(tanh)");
  for (const Json& load : timeline.select("X", "load(tanh)")) compiles.push_back(load);
  REQUIRE(compiles.size() == 1);
  CHECK(tanh["ts"] < compiles[0]["ts"]);
  CHECK(Timeline::end_of(compiles[0]) < Timeline::end_of(tanh));

  // No rank can end a collective before all have begun it.
  double error_us = 0;
  for (const Json& error : column(tracing.summary["workers"], "clock_error_ns")) {
    error_us += error.get<double>() / 1000;
  }
  const std::vector<Json> reductions = timeline.select("X", "all_reduce(");
  REQUIRE(reductions.size() == 3);
  for (const Json& one : reductions) {
    for (const Json& other : reductions) CHECK(one["ts"] < Timeline::end_of(other) + error_us);
  }

  std::multiset<std::string> arrows;
  for (const Json& from : timeline.select("s")) {
    for (const Json& to : timeline.select("f")) {
      if (from["id"] != to["id"]) continue;
      const bool is_transfer = !timeline.around(from, "transfer").is_null();
      CHECK(timeline.around(to, is_transfer ? "transfer" : "collective")["args"]["bytes"] ==
            1 << 20);
      arrows.insert(timeline.title("process_name", from) + timeline.title("process_name", to));
    }
  }
  CHECK(arrows == std::multiset<std::string>{"w1w2", "w1w3", "w2w3", "w2w3", "w2w3"});
}

TEST_CASE("D10: a trace of one job has what was under way, its failures, and its name as text") {
  const TestCluster test(1);
  const std::string name = "a\x1b\"\\\n}b";
  const oc::Cluster job = start_job(name, {test.workers[0].get()});
  const oc::Device device = job.devices()[0];
  const oc::Scope scope;
  scope.run([&] { slow_op(device, 1h); });
  REQUIRE(eventually([&] {
    const Usage usage = test.workers[0]->usage();
    return usage.ended_ops >= 2 && usage.queued_ops == 1;
  }));

  Tracing tracing(test, {"--job", name});
  CHECK(oc::cos(oc::arange(1, test.devices[0])).item<double>() == 1);
  const oc::Tensor zero = oc::arange(1, device);
  error_of([&] { oc::floor_divide(zero, zero).fetch().get(); });
  const Timeline timeline = tracing.finish();
  scope.cancel();

  const Json sum = timeline.select("X", "sum(").at(0);
  CHECK(sum["args"]["began_earlier"] == true);
  CHECK(sum["args"]["unfinished"] == true);
  CHECK_THAT(timeline.title("thread_name", sum), Contains("a\\x1b"));
  CHECK_THAT(timeline.select("X", "floor_divide(").at(0)["args"]["error"], Contains("zero"));
  CHECK(timeline.select("X", "cos(").empty());
}

TEST_CASE("a trace keeps what it had of a worker that dies") {
  TestCluster test(2);
  test.cluster.remove(test.workers[1]->address());
  Tracing tracing(test);
  CHECK(oc::sum(oc::arange(4, test.devices[0])).item<std::int64_t>() == 6);
  test.workers[1]->kill();
  CHECK(tracing.finish(3).select("X", "sum(").size() == 1);
  CHECK_THAT(tracing.tool->err(), Contains(test.workers[1]->address()));
}

TEST_CASE("a worker takes only so many traces, and ends those whose tools have died") {
  const TestCluster test(1);
  WorkerProcess& worker = *test.workers[0];
  std::list<Tracing> tracings;
  while (tracings.size() < oc::Limits::kMaxTraces - 1) tracings.emplace_back(test);
  Tracing& doomed = tracings.emplace_back(test, Words{"--timeout", "2s"});

  const Scratch folder;
  const Words another{"trace", "--duration", "10ms", "-o", folder.write("old.json", "old")};
  check_exit(ctl(worker, another), 1, "limit of 4 traces");
  CHECK(folder.read("old.json") == "old");

  doomed.tool->signal(SIGKILL);
  REQUIRE(eventually([&] { return times_logged(worker, "its reader has gone") == 1; }));
  CHECK(doomed.folder.read("trace.json").empty());
  CHECK_THAT(ctl_text(worker, another), Contains("Saved 0 events of 1 worker"));
  CHECK(Json::parse(folder.read("old.json")).contains("traceEvents"));
}

TEST_CASE("a trace that can't be taken or written leaves the old file alone") {
  const SharedWorker shared;
  const Scratch folder;
  const Words trace{"trace", "--duration", "10ms", "-o", folder.write("old.json", "old")};
  check_exit(run(shared.as("alice", trace)), 5, "admin");

  Words limited = ctl_command(shared.worker, trace);
  limited.insert(limited.begin(), {"/usr/bin/env", "prlimit", "--fsize=64"});
  CHECK(run(limited).status == 1);
  CHECK(folder.read("old.json") == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);

  check_exit(ctl(shared.worker, {"trace", "-o", folder / "missing/new.json"}), 4, "cannot save");
  check_exit(ctl(shared.worker, {"trace", "-o", folder.path()}), 1, "not a regular file");
}

TEST_CASE("a trace tells workers of one name apart, and an idle job from none") {
  const Namesakes twins;
  const Scratch folder;
  const std::string path = folder.write("trace.json", "old");
  const auto trace = [&](const std::string& job) {
    return run(twins.command({"trace", "--duration", "10ms", "-o", path, "--job", job}));
  };
  check_exit(trace("nope"), 4, "no job \"nope\" was seen");
  CHECK(folder.read("trace.json") == "old");

  check_exit(trace("twins"), 0, "");
  const Timeline timeline{Json::parse(folder.read("trace.json")).at("traceEvents")};
  CHECK(column(column(timeline.select("M", "process_name"), "args"), "name") ==
        Json::array({"w at " + twins.first.address(), "w at " + twins.second.address()}));
}

TEST_CASE("a trace past its limit counts what it drops") {
  const TestCluster test(1);
  Tracing tracing(test, {"--timeout", "60s"});
  oc::Tensor x = oc::arange(1, test.devices[0]);
  const std::size_t ops = oc::Limits::kMaxTraceEvents + 1000;
  for (std::size_t op = 0; op < ops; ++op) x = x + 1;
  CHECK(x.item<std::int64_t>() == std::int64_t{ops});
  tracing.tool->signal(SIGINT);
  REQUIRE(tracing.tool->wait() == 0);
  const Json worker = Json::parse(tracing.tool->out())["trace"]["workers"][0];
  CHECK(worker["events"] == oc::Limits::kMaxTraceEvents);
  CHECK(worker["dropped"] >= 1000);
}

TEST_CASE("workers count the bytes of uploads, transfers, collectives and fetches") {
  const TestCluster test(2);
  const oc::Group group(test.devices);
  const std::size_t bytes = GENERATE(1024, 4 << 20);
  const oc::Tensor x = oc::asarray(std::vector<std::uint8_t>(bytes), test.devices[0]);
  group.all_reduce({x, x.to_device(test.devices[1])})[1].fetch().get();
  const Json expected = Json::array({2 * bytes, 2 * bytes});
  Json workers;
  const bool counted = eventually([&] {
    workers = Json::parse(run(on_all(test, {"--json", "status"})).out)["workers"];
    return column(workers, "sent_bytes") == expected &&
           column(workers, "received_bytes") == expected;
  });
  INFO(workers.dump(2));
  CHECK(counted);
}
