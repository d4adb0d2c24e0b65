// The JSON log.
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include <csignal>

#include "tests/ctl/ctl.h"
#include "tests/support/built.h"

namespace opchain::testing {
namespace {

using Catch::Contains;

// The parser refuses invalid UTF-8 and bare control characters.
std::vector<Json> records_of(const std::string& log) {
  CAPTURE(log);
  REQUIRE(log.ends_with('\n'));
  std::vector<Json> records;
  const Words lines = absl::StrSplit(log.substr(0, log.size() - 1), '\n');
  for (const std::string& line : lines) {
    REQUIRE(records.emplace_back(Json::parse(line)).size() == 4);
  }
  return records;
}

TEST_CASE("each line of a JSON log has the time in UTC, a level, the worker and a message") {
  // Without a name it goes by its address, whose port it has yet to learn.
  WorkerProcess worker(
      {.flags = {"--log-format=json"}, .launcher = {"env", "-u", "OPCHAIN_NAME", "TZ=EST5"}});
  worker.connect().sync();
  CHECK(run(ctl_command({"--worker", worker.address(), "status"})).status != 0);
  worker.process().signal(SIGHUP);
  REQUIRE(eventually([&] { return Contains("reloaded").match(worker.process().err()); }));
  REQUIRE(worker.terminate() == 0);

  std::string lines;
  for (const Json& record : records_of(worker.process().err())) {
    absl::Time time;
    REQUIRE(
        absl::ParseTime(absl::RFC3339_full, record.at("time").get<std::string>(), &time, nullptr));
    CHECK(absl::AbsDuration(absl::Now() - time) < absl::Minutes(10));
    CHECK(record.at("worker") == worker.address());
    lines += record.at("level").get<std::string>() + " " + record.at("message").get<std::string>();
  }
  CHECK_THAT(lines, Contains(R"(info session 1 opened for job "test")") &&
                        Contains("warning refused a call") && Contains("info got SIGTERM"));
}

TEST_CASE("what others write to standard error becomes records, up to the last line") {
  const Scratch folder;
  const Finished worker =
      run({built("bin/opchaind"), "--listen=unix:" + folder / "worker.sock", "--gpus=none",
           "--log-format=json", "--log-level=off", "--plugins=" + built("lib/libnoisy_plugin.so")});
  REQUIRE(worker.status == 3);
  Words messages;
  for (const Json& record : records_of(worker.err)) {
    CHECK(record.at("level") == "error");
    messages.push_back(record.at("message"));
  }
  CHECK(messages == Words{"one", "two, in 2 pieces", R"("\\x1b[2J\xff\x00é)",
                          std::string(16'384, 'a'), std::string(3'616, 'a'), "last words"});
}

TEST_CASE("why a worker couldn't start is a record too") {
  const WorkerProcess first;
  const Finished second = run({built("bin/opchaind"), "--listen=" + first.address(),
                               "--token-file=" + first.token_file(), "--log-format=json"});
  CHECK(second.status == 1);
  const Json last = records_of(second.err).back();
  CHECK(last.at("level") == "error");
  CHECK_THAT(last.at("message"), Contains(first.address()));
}

}  // namespace
}  // namespace opchain::testing
