// Copies over a link that is slow, or stops.
#include <csignal>

#include "tests/ctl/ctl.h"
#include "tests/support/proxy.h"

namespace opchain::testing {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kObjectBytes = 32 << 20;

struct SlowLink {
  SlowLink() {
    const Cluster cluster = worker.connect();
    const Tensor x = ones({kObjectBytes}, DType::kUInt8, devices_under_test(cluster)[0]);
    publish("x", x).get();
    save(source / "x.npy", x);
  }

  Words command(Words words) const {
    words.insert(words.end(), {"--worker", proxy.address(), "--token-file", worker.token_file()});
    return ctl_command(words);
  }

  // Lets a piece through every tenth of a second, and returns the exit status.
  std::optional<int> trickle(Process& process, Proxy::Direction direction) {
    std::optional<int> status;
    eventually([&] {
      proxy.stall_after(direction, kObjectBytes / 50);
      return (status = process.wait(100ms)).has_value();
    });
    return status;
  }

  std::ptrdiff_t files_in_target() const {
    return std::distance(std::filesystem::directory_iterator(target.path()), {});
  }

  Scratch source;
  Scratch target;
  std::string file = target.write("x.npy", "old");
  WorkerProcess worker;
  Proxy proxy{worker.address()};
};

TEST_CASE_METHOD(SlowLink, "The timeout doesn't cut a copy that makes progress", "[cpu]") {
  const bool get = GENERATE(true, false);
  const Proxy::Direction direction = get ? Proxy::kToClient : Proxy::kToWorker;
  Words words = get ? Words{"object", "get", "x", "-o", file}
                    : Words{"object", "put", source / "x.npy", "--name", "y"};
  words.insert(words.end(), {"--timeout", "2s"});
  proxy.stall_after(direction, 1);

  Process copy(command(words));
  std::optional<int> status;
  CHECK(timed([&] { status = trickle(copy, direction); }) > 2s);
  CAPTURE(get, copy.err());
  REQUIRE(status == 0);
  if (!get) ctl_text(worker, {"object", "get", "y", "-o", file});
  CHECK((target.read("x.npy") == source.read("x.npy")));
}

TEST_CASE_METHOD(SlowLink, "A get that stalls times out, and leaves the old file", "[heavy]") {
  proxy.stall_after(Proxy::kToClient, kObjectBytes / 2);
  check_exit(run(command({"object", "get", "x", "-o", file, "--timeout", "500ms"})), 3,
             "did not answer within 500ms");
  CHECK(target.read("x.npy") == "old");
  CHECK(files_in_target() == 1);
}

TEST_CASE_METHOD(SlowLink, "A put that stalls times out, and publishes nothing", "[cpu]") {
  proxy.stall_after(Proxy::kToWorker, kObjectBytes / 2);
  const Finished put =
      run(command({"object", "put", source / "x.npy", "--name", "y", "--timeout", "1s"}));
  check_exit(put, 3, "has not answered");
  CHECK(worker.usage().published == 1);
  CHECK(eventually([&] { return worker.usage().used_bytes == kObjectBytes; }));
}

TEST_CASE_METHOD(SlowLink, "A get that is cut off leaves only the old file") {
  proxy.stall_after(Proxy::kToClient, kObjectBytes / 2);
  Process copy(command({"object", "get", "x", "-o", file, "--timeout", "10m"}));
  REQUIRE(eventually([&] { return files_in_target() == 2; }));

  SECTION("by a signal") {
    copy.signal(SIGTERM);
    CHECK(copy.wait() == 128 + SIGTERM);
  }
  SECTION("by the worker's death") {
    worker.kill();
    proxy.stall_after(Proxy::kToClient, INT64_MAX);
    CHECK(copy.wait() == 3);
  }
  CHECK(target.read("x.npy") == "old");
  CHECK(files_in_target() == 1);
}

}  // namespace
}  // namespace opchain::testing
