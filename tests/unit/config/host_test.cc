#include <arpa/inet.h>
#include <sys/resource.h>
#include <sys/un.h>

#include <ctime>
#include <list>

#include "tests/support/process.h"
#include "tests/support/scratch.h"
#include "tests/unit/config/greeter_process.h"

namespace opchain::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

sockaddr_un unix_name(const std::string& path) {
  sockaddr_un name = {AF_UNIX, {}};
  path.copy(name.sun_path, sizeof name.sun_path - 1);
  return name;
}

// Closed if the connection is refused.
Descriptor dial(const Address& address) {
  Descriptor socket(::socket(address.is_unix() ? AF_UNIX : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto connect = [&](const auto& name) {
    return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0;
  };
  const sockaddr_in ip = {AF_INET, htons(address.port), {htonl(INADDR_LOOPBACK)}, {}};
  const bool connected = address.is_unix() ? connect(unix_name(address.path)) : connect(ip);
  return connected ? std::move(socket) : Descriptor();
}

std::string greeting(const Address& address) {
  const Descriptor connection = dial(address);
  return connection ? read_until(connection, "\n") : "refused";
}

struct Place {
  Scratch scratch;
  Address socket = {scratch / "w.sock"};
  std::string listen = "--listen=" + to_string(socket);
  std::string token = "--token-file=" + scratch.write("token", "a-token-for-the-tests");
};

TEST_CASE_METHOD(Place, "a worker reports its listeners and hands over their connections") {
  const Greeter worker({listen, "--listen=127.0.0.1:0", "--listen=localhost:0", token});
  const std::vector<Address> addresses = worker.addresses();
  REQUIRE(addresses.size() == 3);
  CHECK(addresses[0] == socket);
  CHECK(addresses[2].host == "localhost");
  CHECK(greeting(addresses[0]) == "non-blocking\n");
  CHECK(greeting(addresses[1]) == "non-blocking no-delay\n");
  CHECK(greeting(addresses[2]) == "non-blocking no-delay\n");
}

TEST_CASE_METHOD(Place, "the default socket is its owner's alone and goes with the worker") {
  Greeter worker({}, {"TMPDIR=" + scratch.path().native()});
  const fs::path path = worker.addresses().at(0).path;
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(fs::status(path.parent_path()).permissions() == fs::perms::owner_all);
  worker.signal(SIGTERM);
  CHECK(worker.exit_status() == 0);
  CHECK(fs::is_empty(path.parent_path()));

  fs::permissions(path.parent_path(), fs::perms::all);
  Greeter wary({}, {"TMPDIR=" + scratch.path().native()});
  CHECK(wary.exit_status() == 1);
  CHECK_THAT(wary.log, Contains("unsafe"));
}

TEST_CASE_METHOD(Place, "a live worker's socket is never taken") {
  const Greeter first({listen});
  REQUIRE(first.addresses().size() == 1);
  Greeter second({listen});
  CHECK(second.exit_status() == 1);
  CHECK_THAT(second.log, Contains(to_string(socket)) && Contains("another process is listening"));
  CHECK(greeting(socket) == "non-blocking\n");
}

TEST_CASE_METHOD(Place, "of workers that start at once on a stale socket exactly one gets it") {
  REQUIRE(Greeter({listen}).addresses().size() == 1);
  REQUIRE(fs::is_socket(socket.path));

  std::list<Greeter> rivals;
  for (int i = 0; i < 6; ++i) rivals.emplace_back(std::vector{listen});
  std::size_t winners = 0;
  for (const Greeter& rival : rivals) winners += rival.addresses().size();
  CHECK(winners == 1);
  CHECK(greeting(socket) == "non-blocking\n");
}

TEST_CASE_METHOD(Place, "a file that is not the worker's socket is never removed") {
  SECTION("there from the start") {
    scratch.write("w.sock", "precious");
    Greeter worker({listen});
    CHECK(worker.exit_status() == 1);
    CHECK_THAT(worker.log, Contains("not a socket"));
  }
  SECTION("put there later") {
    Greeter worker({listen});
    REQUIRE(worker.addresses().size() == 1);
    fs::rename(scratch.write("other", "precious"), socket.path);
    worker.signal(SIGTERM);
    CHECK(worker.exit_status() == 0);
  }
  CHECK(scratch.read("w.sock") == "precious");
}

TEST_CASE_METHOD(Place, "a port is never shared and can be reused at once") {
  Greeter first({"--listen=127.0.0.1:0", token});
  const Address address = first.addresses().at(0);
  // The worker closes first, so its side of this connection lingers.
  const Descriptor connection = dial(address);
  CHECK(read_until(connection, "the end") == "non-blocking no-delay\n");

  Greeter second({listen, "--listen", to_string(address), token});
  CHECK(second.exit_status() == 1);
  CHECK_THAT(second.log, Contains(to_string(address)) && Contains("in use"));
  CHECK_FALSE(fs::exists(socket.path));

  first.signal(SIGTERM);
  CHECK(first.exit_status() == 0);
  CHECK(Greeter({"--listen", to_string(address), token}).addresses() == std::vector{address});
}

TEST_CASE_METHOD(Place, "a signal closes the listeners and a second one ends the grace") {
  const int signal = GENERATE(SIGTERM, SIGINT);
  Greeter worker({listen, "--shutdown-grace=1h"});
  REQUIRE(worker.addresses().size() == 1);
  worker.signal(SIGPIPE);
  worker.signal(signal);
  CHECK_THAT(worker.log_until("grace 1h"), Contains("grace 1h"));
  CHECK(greeting(socket) == "refused");
  worker.signal(signal);
  CHECK(worker.exit_status() == 128 + signal);
}

TEST_CASE_METHOD(Place, "a worker whose parent has gone takes no grace") {
  Greeter worker({listen, "--shutdown-grace=1h"});
  if (GENERATE(true, false)) REQUIRE(worker.addresses().size() == 1);
  worker.abandon();
  CHECK(worker.exit_status() == 0);
  CHECK_THAT(worker.log, Contains("grace 0s"));
  CHECK_FALSE(fs::exists(socket.path));
}

TEST_CASE_METHOD(Place, "without descriptors a worker sleeps and then accepts again") {
  const Greeter worker({listen});
  REQUIRE(worker.addresses().size() == 1);
  rlimit usual = {};
  REQUIRE(::prlimit(worker.pid(), RLIMIT_NOFILE, nullptr, &usual) == 0);
  const rlimit none = {0, usual.rlim_max};
  REQUIRE(::prlimit(worker.pid(), RLIMIT_NOFILE, &none, nullptr) == 0);

  const Descriptor connection = dial(socket);
  CHECK_THAT(worker.log_until("open files"), Contains("have to wait"));
  const double before = testing::processor_time(worker.pid()).count();
  CHECK_FALSE(becomes_readable(connection, 300));
  CHECK(testing::processor_time(worker.pid()).count() - before < 0.03);

  REQUIRE(::prlimit(worker.pid(), RLIMIT_NOFILE, &usual, nullptr) == 0);
  CHECK(read_until(connection, "\n") == "non-blocking\n");
}

}  // namespace
}  // namespace opchain::testing
