// What a worker tells those who watch over it: systemd, and health checks.
#include <poll.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>

#include "grpc/health/v1/health.grpc.pb.h"
#include "opchain/v1/admin.grpc.pb.h"
#include "tests/cluster/raw_session.h"
#include "tests/support/built.h"
#include "tests/support/skip.h"

namespace {

class Systemd {
 public:
  Systemd() {
    sockaddr_un name = {AF_UNIX, {}};
    (files_ / "notify").copy(name.sun_path, sizeof name.sun_path - 1);
    REQUIRE(::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0);
  }

  std::string address() const { return "unix:" + files_ / "w.sock"; }
  Process start(std::vector<std::string> variables = {}) const {
    variables.push_back("NOTIFY_SOCKET=" + files_ / "notify");
    return Process({built("bin/opchaind"), "--gpus=none", "--listen", address()}, variables);
  }

  // Empty if none comes in time.
  std::string next(std::chrono::milliseconds patience = kPatience) const {
    pollfd wanted = {socket_.get(), POLLIN, 0};
    std::array<char, 256> message = {};
    if (::poll(&wanted, 1, static_cast<int>(patience.count())) == 1) {
      ::recv(socket_.get(), message.data(), message.size() - 1, 0);
    }
    return message.data();
  }

 private:
  Scratch files_;
  oc::Descriptor socket_{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

// Holds every thread of a child but its first, as a deadlock might.
class Freeze {
 public:
  explicit Freeze(pid_t pid) {
    for (const auto& task :
         std::filesystem::directory_iterator(fmt::format("/proc/{}/task", pid))) {
      const pid_t thread = std::stoi(task.path().filename());
      if (thread == pid || ::ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) != 0) continue;
      ::ptrace(PTRACE_INTERRUPT, thread, nullptr, nullptr);
      ::waitpid(thread, nullptr, __WALL);
      threads_.push_back(thread);
    }
    if (threads_.empty()) skip("this process may not trace its children");
  }
  Freeze(const Freeze&) = delete;
  Freeze& operator=(const Freeze&) = delete;
  ~Freeze() {
    for (const pid_t thread : threads_) ::ptrace(PTRACE_DETACH, thread, nullptr, nullptr);
  }

 private:
  std::vector<pid_t> threads_;
};

TEST_CASE_METHOD(Systemd, "systemd hears that a worker is ready, reloading and stopping") {
  Process worker = start();
  REQUIRE(next() == "READY=1");
  oc::connect({address()}).sync();

  worker.signal(SIGHUP);
  CHECK_THAT(next(), Catch::StartsWith("RELOADING=1\nMONOTONIC_USEC="));
  CHECK(next() == "READY=1");
  worker.signal(SIGTERM);
  CHECK(next() == "STOPPING=1");
  worker.signal(SIGHUP);
  CHECK(worker.wait() == 0);
}

TEST_CASE_METHOD(Systemd, "the watchdog is fed only while the worker's loop turns") {
  const Process worker = start({"WATCHDOG_USEC=60000"});
  REQUIRE(next() == "READY=1");
  for (int n = 0; n < 3; ++n) CHECK(next() == "WATCHDOG=1");
  {
    const Freeze freeze(worker.pid());
    while (!next(0ms).empty()) {
    }
    CHECK(next(500ms).empty());
  }
  CHECK(next() == "WATCHDOG=1");
}

TEST_CASE("a health watch follows a drain, its undoing and the shutdown") {
  namespace health = grpc::health::v1;
  using State = health::HealthCheckResponse;
  WorkerProcess worker;
  const RawSession admin(worker);
  const auto drain = [&](const char* request) {
    v1::DrainState state;
    v1::Admin::Stub stub(admin.channel);
    REQUIRE(stub.Drain(admin.context().get(), parse<v1::DrainRequest>(request), &state).ok());
  };
  const auto call = admin.context();
  const auto watch = health::Health::Stub(admin.channel).Watch(call.get(), {});
  const auto next = [&] {
    State state;
    return watch->Read(&state) ? state.status() : State::UNKNOWN;
  };

  CHECK(next() == State::SERVING);
  drain("");
  CHECK(next() == State::NOT_SERVING);
  drain("deadline_ms: 1");
  drain("undo: true");
  CHECK(next() == State::SERVING);
  CHECK(worker.terminate() == 0);
  CHECK(next() == State::NOT_SERVING);
  CHECK(next() == State::UNKNOWN);
}

}  // namespace
