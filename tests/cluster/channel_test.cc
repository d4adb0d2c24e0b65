// What a gRPC channel leaves behind, against a listener that answers when the test says so.
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>

#include "proto/connection.h"
#include "tests/cluster/cluster_test.h"
#include "tests/support/scratch.h"

namespace {

std::size_t open_sockets() {
  std::error_code gone;
  return std::ranges::count_if(
      std::filesystem::directory_iterator("/proc/self/fd"), [&](const auto& entry) {
        return std::filesystem::read_symlink(entry, gone).string().starts_with("socket:");
      });
}

// gRPC does its I/O on the threads that wait for it.
void let_run(grpc::Channel& channel, std::chrono::milliseconds time) {
  const auto end = std::chrono::system_clock::now() + time;
  while (channel.WaitForStateChange(channel.GetState(false), end)) {
  }
}

class Listener {
 public:
  Listener() {
    address.path = scratch_ / "socket";
    sockaddr_un local{AF_UNIX, {}};
    address.path.copy(local.sun_path, sizeof local.sun_path - 1);
    REQUIRE(::bind(socket_.get(), reinterpret_cast<sockaddr*>(&local), sizeof local) == 0);
    REQUIRE(::listen(socket_.get(), 8) == 0);
  }

  // Sends each caller that waits the empty SETTINGS frame that makes it ready, and hangs up.
  int answer() {
    int callers = 0;
    while (const oc::Descriptor caller{::accept(socket_.get(), nullptr, nullptr)}) {
      ::send(caller.get(), "\0\0\0\4\0\0\0\0\0", 9, MSG_NOSIGNAL);
      ++callers;
    }
    return callers;
  }

  oc::Address address;

 private:
  Scratch scratch_;
  oc::Descriptor socket_{::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0)};
};

}  // namespace

TEST_CASE("a connection that goes as its answer comes leaves no socket", "[cpu]") {
  const bool has_failed = GENERATE(false, true);
  Listener listener;
  const oc::wire::Connection idle(listener.address, nullptr);
  const std::size_t before = open_sockets();
  {
    const oc::wire::Connection connection(listener.address, nullptr);
    grpc::Channel& channel = *connection.channel();
    channel.GetState(true);
    // Past gRPC's backoff, after which it would follow a failure with another attempt at once.
    let_run(channel, has_failed ? 1300ms : 100ms);
    if (has_failed) {
      connection.sever();
      let_run(channel, 100ms);
    }
    CHECK(listener.answer() == 1);
  }
  CHECK(eventually(
      [&] {
        let_run(*idle.channel(), 10ms);
        return open_sockets() == before;
      },
      5s));
}
