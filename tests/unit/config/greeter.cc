// A worker's life as a process with nothing inside it, for host_test. It tells each connection how
// it was handed over. After serve() it prints the grace, and spends all of it.
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstdio>
#include <thread>

#include "core/text.h"
#include "daemon/host/host.h"

namespace {

void greet(const opchain::Descriptor& connection) {
  int no_delay = 0;
  socklen_t size = sizeof no_delay;
  ::getsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &no_delay, &size);
  const bool blocking = (::fcntl(connection.get(), F_GETFL) & O_NONBLOCK) == 0;
  ::dprintf(connection.get(), "%s%s\n", blocking ? "blocking" : "non-blocking",
            no_delay != 0 ? " no-delay" : "");
}

}  // namespace

int main(int argc, char** argv) {
  using namespace opchain::daemon;
  const std::variant<Config, int> config = configure(argc, argv);
  if (const int* status = std::get_if<int>(&config)) return *status;
  const auto host = Host::bind(std::get<Config>(config));
  if (!host.ok()) {
    fmt::print(stderr, "{}\n", host.status().message());
    return 1;
  }
  const std::chrono::milliseconds grace =
      (*host)->serve({greet, greet, greet, [] {}, [](const auto& answer) { answer(); }});
  fmt::print(stderr, "grace {}\n", opchain::format_duration(grace));
  std::this_thread::sleep_for(grace);
}
