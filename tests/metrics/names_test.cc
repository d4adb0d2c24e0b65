// Names from outside stay text, in all that an operator or a monitoring system reads.
#include <absl/strings/str_split.h>

#include "core/text.h"
#include "tests/cluster/raw_session.h"
#include "tests/ctl/ctl.h"
#include "tests/metrics/scraper.h"
#include "tests/support/built.h"

namespace {

// Two ways to clear a terminal, a reversal of the text, quotes, and a line that looks like data.
std::string awkward(const std::string& what) {
  return what + "\x1b[2J\u009b2J\u202e\u202c\x7f\"}{}\r\nforged 1\\";
}

// A worker's own name has to be printable.
constexpr char kWorkerName[] = R"(w"},{"a":"{}%v\)";

void check_is_text(const std::string& output) {
  CAPTURE(oc::printable(output));
  const Words lines = absl::StrSplit(output, '\n');
  CHECK(std::ranges::all_of(lines, [](const std::string& line) {
    return oc::printable(line) == line && !line.starts_with("forged");
  }));
}

// Whether some string in the document contains `text`.
bool holds(const Json& document, const std::string& text) {
  if (document.is_string()) return Contains(text).match(document);
  return document.is_structured() &&
         std::ranges::any_of(document, [&](const Json& part) { return holds(part, text); });
}

// A job that has published an object, and now waits for an input that it never sends.
struct AwkwardJob {
  explicit AwkwardJob(const std::string& log_format = "text")
      : worker(with_metrics({.name = kWorkerName, .flags = {"--log-format=" + log_format}})) {
    auto request = parse<v1::OpenSessionRequest>("protocol_version: 1 lease_ms: 600000");
    request.mutable_client()->set_job_id(awkward("id"));
    request.mutable_client()->set_job_name(awkward("job"));
    request.mutable_client()->set_host(awkward("host"));
    REQUIRE(session.call(&v1::Worker::Stub::OpenSession, request, session.opened).ok());
    stream.emplace(session);
    stream->send(R"(sequence: 1 ops { name: "negative" inputs: 1 outputs: 2 })");

    const oc::Cluster cluster = worker.connect();
    oc::publish(awkward("object"), oc::arange(3, cluster.devices()[0])).get();
    REQUIRE(eventually([&] { return worker.usage().queued_ops == 1; }));
  }

  WorkerProcess worker;
  RawSession session{worker};
  std::optional<RawStream> stream;
};

TEST_CASE("D10: names of objects, jobs, hosts and workers stay text in tables and JSON", "[D10]") {
  const AwkwardJob job;
  const std::vector<std::pair<Words, std::string>> commands = {
      {{"status"}, kWorkerName},
      {{"top", "--count=1", "--interval=100ms"}, awkward("job")},
      {{"session", "list"}, awkward("host")},
      {{"job", "list"}, awkward("job")},
      {{"object", "list"}, awkward("object")},
      {{"object", "list", "--holder", awkward("job")}, awkward("job")},
      {{"object", "inspect", awkward("object")}, awkward("object")},
      {{"why"}, awkward("job")},
      {{"why", "--job", awkward("id")}, awkward("job")},
  };
  for (auto [words, name] : commands) {
    CAPTURE(oc::printable(words.back()), words.front());
    const std::string text = ctl_text(job.worker, words);
    check_is_text(text);
    CHECK_THAT(text, Contains(name == kWorkerName ? "{}%v" : "forged"));

    words.emplace_back("--json");
    const std::string json = ctl_text(job.worker, words);
    check_is_text(json);
    CHECK(holds(Json::parse(json), name));
  }

  check_is_text(ctl_text(job.worker, {"job", "close", awkward("job")}));
  const Finished again = ctl(job.worker, {"job", "close", awkward("job")});
  check_exit(again, 4, "forged");
  check_is_text(again.err);
}

TEST_CASE("D10: names stay text in a trace", "[D10]") {
  AwkwardJob job;
  const Scratch folder;
  Process tracer(ctl_command(job.worker, {"trace", "--duration=1s", "--job", awkward("job"), "-o",
                                          folder / awkward("file")}));
  for (int id = 10; !tracer.wait(10ms); ++id) {
    const std::string op = "name: 'full' attributes { shape: 2 scalars { integer: 7 } } outputs: ";
    REQUIRE(job.session.execute(op + std::to_string(id)).ok());
  }
  check_is_text(tracer.out() + tracer.err());
  const std::string trace = folder.read(awkward("file"));
  check_is_text(trace);
  CHECK(holds(Json::parse(trace), "forged"));
  CHECK(holds(Json::parse(trace), kWorkerName));
}

TEST_CASE("D10: names stay text in the log, in both formats", "[D10]") {
  const std::string format = GENERATE("text", "json");
  AwkwardJob job(format);
  ctl_text(job.worker, {"job", "close", awkward("job")});
  REQUIRE(job.worker.terminate() == 0);
  const std::string log = job.worker.process().err();
  check_is_text(log);
  CHECK_THAT(log, Contains("forged"));
  if (format == "text") return;
  for (const std::string& line : lines_of(log))
    CHECK(Json::parse(line).at("worker") == kWorkerName);
}

TEST_CASE("D10: metrics have no names from clients, and escape the worker's", "[D10]") {
  promtool();
  AwkwardJob job;
  const std::string page = scrape(job.worker);
  CHECK_THAT(page, !Contains("forged") && Contains(R"(worker="w\"},{\"a\":\"{}%v\\")"));
  check_with_promtool(page);
}

TEST_CASE("D10: a worker refuses a name that isn't text, or a socket that would become one",
          "[D10]") {
  const std::string flag = GENERATE("--name=", "--listen=unix:/");
  const Finished refused = run({built("bin/opchaind"), flag + awkward("w"), "--check-config"});
  check_exit(refused, 2, "forged");
  check_is_text(refused.err);
}

}  // namespace
