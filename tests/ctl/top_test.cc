// `top`, into a file and on a terminal.
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/ioctl.h>

#include <csignal>
#include <thread>

#include "tests/ctl/ctl.h"

namespace opchain::testing {
namespace {

using Catch::Contains;
using Catch::EndsWith;
using Catch::StartsWith;

// Waits for a frame from now on that `wanted` accepts, and returns it.
Json await_frame(const Process& top, const std::function<bool(const Json&)>& wanted) {
  std::size_t position = top.out().rfind('\n') + 1;
  Json frame;
  const bool came = eventually([&] {
    const std::string out = top.out();
    for (std::size_t end = 0; (end = out.find('\n', position)) != std::string::npos;) {
      frame = Json::parse(out.substr(position, end - position));
      position = end + 1;
      if (wanted(frame)) return true;
    }
    return false;
  });
  CAPTURE(frame, top.err());
  REQUIRE(came);
  return frame;
}

TEST_CASE("top shows the rates of workers and jobs, with the busiest job first", "[cpu]") {
  const WorkerProcess worker;
  const Cluster asleep = start_job("asleep", {&worker});
  const Cluster busy = start_job("busy", {&worker});
  const Tensor x = ones({1 << 20}, DType::kUInt8, busy.devices()[0]);
  const Process top(ctl_command(worker, {"top", "--json", "--interval=50ms"}));
  const auto is_idle = [](const Json& frame) { return frame["workers"][0]["ops_per_second"] == 0; };
  busy.sync();
  const Json idle = await_frame(top, is_idle);
  CHECK(idle.at("workers").at(0).at("used_bytes") == 1 << 20);
  CHECK(column(idle.at("jobs"), "job_name") == Json::array({"asleep", "busy"}));

  const std::jthread load([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) (x + x).fetch<std::uint8_t>().get();
  });
  await_frame(top, [](const Json& frame) {
    const Json& load = frame["workers"][0];
    const Json& jobs = frame["jobs"];
    return load["ops_per_second"] > 0 && load["cpu_percent"] > 0 &&
           load["sent_bytes_per_second"] > 1e6 && jobs.size() == 2 &&
           jobs[0]["job_name"] == "busy" && jobs[0]["ops_per_second"] > 0 &&
           jobs[1]["ops_per_second"] == 0;
  });
}

TEST_CASE("top goes on while a worker is frozen or gone, and finds it again", "[cpu]") {
  const WorkerProcess steady;
  WorkerProcess shaky({.tcp = false});
  const Process top(
      ctl_command(steady, also(shaky, {"top", "--json", "--interval=20ms", "--timeout=1h"})));
  const auto await_state = [&](const std::string& state) {
    return await_frame(top, [&](const Json& frame) {
      return column(frame["workers"], "state") == Json::array({"serving", state});
    });
  };
  await_state("serving");
  shaky.process().signal(SIGSTOP);
  CHECK(await_state("silent").at("workers").at(1).at("queued_ops").is_null());
  shaky.kill();
  CHECK(await_state("unreachable").at("errors").at(0).at("address") == shaky.address());
  shaky.restart();
  CHECK(await_state("serving").at("errors").empty());
}

TEST_CASE("top prints plain frames into a file, and the last decides the exit code", "[cpu]") {
  const WorkerProcess up;
  WorkerProcess down({.tcp = false});
  down.kill();
  const Finished top = ctl(up, also(down, {"top", "--count=3", "--interval=10ms"}));
  check_exit(top, 3, down.address());
  CHECK_THAT(top.out, !Contains("\x1b"));
  const Words lines = lines_of(top.out);
  REQUIRE(lines.size() == 12);
  CHECK_THAT(lines[8], EndsWith("2 workers, 0 jobs"));
  CHECK(lines[9] == "ADDRESS STATE OPS/S QUEUED CPU MEMORY IN/S OUT/S");
  CHECK_THAT(lines[10], StartsWith(up.address() + " serving"));
  CHECK(lines[11] == down.address() + " unreachable - - - - - -");
}

TEST_CASE("top fits a terminal, and restores it on Ctrl-C", "[cpu]") {
  const WorkerProcess worker;
  std::vector<Cluster> jobs;
  while (jobs.size() < 8) jobs.push_back(start_job("r\u00e9sum\u00e9\x1b[2J", {&worker}));

  const Descriptor terminal(::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC));
  const winsize size{.ws_row = 10, .ws_col = 40, .ws_xpixel = 0, .ws_ypixel = 0};
  REQUIRE(::unlockpt(terminal.get()) == 0);
  REQUIRE(::ioctl(terminal.get(), TIOCSWINSZ, &size) == 0);
  Words command = ctl_command(worker, {"top", "--interval=50ms"});
  command.insert(command.begin(), {"sh", "-c", R"(exec "$@" >"$0")", ::ptsname(terminal.get())});
  Process top(command, {"TERM=xterm"});

  std::string output;
  const auto comes_to_show = [&](const std::string& text) {
    return eventually([&] {
      for (char byte = 0; ::read(terminal.get(), &byte, 1) == 1;) output += byte;
      return output.contains(text);
    });
  };
  REQUIRE(comes_to_show("... and 5 more"));
  top.signal(SIGINT);
  CHECK(comes_to_show("\x1b[?25h\x1b[?1049l"));
  CHECK(top.wait() == 128 + SIGINT);
  CHECK_THAT(output, StartsWith("\x1b[?1049h") && !Contains("\x1b[2J"));

  const Words frames = absl::StrSplit(output, "\x1b[H");
  const Words lines = absl::StrSplit(frames.back(), "\r\n");
  CHECK(lines.size() == size.ws_row);
  // Both are cut to the width, which counts the two bytes of an accented letter as one.
  CHECK(lines.at(5).size() == std::string("\x1b[K").size() + size.ws_col);
  CHECK(lines.at(6).size() == lines.at(5).size() + 2);
}

}  // namespace
}  // namespace opchain::testing
