#include "tests/collective/network.h"

#include <fmt/core.h>

#include <catch2/catch.hpp>

#include "tests/support/skip.h"

namespace opchain::testing {
namespace {

// The variable that names the namespace that a test has left.
constexpr char kOuterNetwork[] = "TEST_OUTER_NETWORK";
// An ordinary user's PATH may lack `ip`.
constexpr char kShellPreamble[] = "set -e; PATH=$PATH:/usr/sbin:/sbin; ";

std::string network_of(pid_t pid) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/ns/net", pid), ignored);
}

bool has_left_outer_network() {
  const char* const outer = std::getenv(kOuterNetwork);
  return outer != nullptr && outer != network_of(::getpid());
}

std::vector<std::string> unshared(const std::vector<std::string>& command) {
  std::vector<std::string> whole = {"unshare", "--user", "--map-root-user", "--net", "--uts"};
  whole.insert(whole.end(), command.begin(), command.end());
  return whole;
}

void shell(const std::string& script, std::vector<std::string> launcher = {}) {
  launcher.insert(launcher.end(), {"sh", "-c", kShellPreamble + script});
  const Finished finished = run(launcher);
  if (finished.status != 0) FAIL(script << ": " << finished.err);
}

bool is_v6(const std::string& prefix) { return prefix.ends_with(':'); }

// The script that makes `device` the station with that number. An IPv6 one then needn't wait for
// duplicate address detection.
std::string bring_up(const std::string& device, const std::string& prefix, std::size_t number) {
  return fmt::format("ip address add {1}{2}/{3} dev {0}; ip link set {0} up; ", device, prefix,
                     number, is_v6(prefix) ? "64 nodad" : "24");
}

}  // namespace

bool in_own_network() {
  if (has_left_outer_network()) {
    const std::string_view name = "localhost";
    REQUIRE(::sethostname(name.data(), name.size()) == 0);
    return true;
  }
  const Finished probe = run(
      unshared({"sh", "-c",
                std::string(kShellPreamble) + "ip link add type bridge; ip link add type veth"}));
  if (probe.status != 0) skip("no network namespace with a bridge is to be had: " + probe.err);

  std::string pattern;
  for (const char letter : Catch::getResultCapture().getCurrentTestName()) {
    pattern += letter == ',' ? "\\," : std::string(1, letter);
  }
  const Finished test =
      run(unshared({std::filesystem::read_symlink("/proc/self/exe"), "--warn", "NoTests", pattern}),
          {fmt::format("{}={}", kOuterNetwork, network_of(::getpid()))}, 5 * kPatience);
  INFO(test.out << test.err);
  CHECK(test.status == 0);
  return false;
}

Network::Network(std::size_t hosts, std::vector<std::string> prefixes)
    : prefixes_(std::move(prefixes)) {
  REQUIRE(has_left_outer_network());
  for (std::size_t bridge = 0; bridge < prefixes_.size(); ++bridge) {
    shell(fmt::format("ip link add br{0} type bridge; ip link set br{0} up", bridge));
  }
  // gRPC uses IPv6 only where it can bind ::1.
  shell("ip link set lo up; " + bring_up("br0", prefixes_[0], 100));
  for (std::size_t host = 0; host < hosts; ++host) {
    const pid_t pid =
        hosts_.emplace_back(std::vector<std::string>{"unshare", "--net", "sleep", "infinity"})
            .pid();
    REQUIRE(eventually([&] { return network_of(pid) != network_of(::getpid()); }));
    std::string inside = "ip link set lo up; ";
    if (is_v6(prefixes_[0])) inside += "ip address del 127.0.0.1/8 dev lo; ";
    for (std::size_t bridge = 0; bridge < prefixes_.size(); ++bridge) {
      shell(fmt::format("ip link add v{0}.{1} master br{1} up type veth peer name eth{1} netns {0}",
                        pid, bridge));
      inside += bring_up(fmt::format("eth{}", bridge), prefixes_[bridge], host + 1);
    }
    shell(inside, launcher(host));
  }
  // A port forwards a moment after its carrier has come.
  const std::string all_forward = fmt::format(
      "{}test $(bridge link | grep -c forwarding) = {}; ip link show br0 | grep -q 'state UP'",
      kShellPreamble, hosts * prefixes_.size());
  REQUIRE(eventually([&] { return run({"sh", "-c", all_forward}).status == 0; }));
}

Network::~Network() {
  for (std::size_t bridge = 0; bridge < prefixes_.size(); ++bridge) {
    run({"sh", "-c", fmt::format("{}ip link del br{}", kShellPreamble, bridge)});
  }
}

std::string Network::address(std::size_t host, std::size_t bridge, int port) const {
  const std::string ip = prefixes_.at(bridge) + std::to_string(host + 1);
  return fmt::format("{}:{}", is_v6(prefixes_[bridge]) ? "[" + ip + "]" : ip, port);
}

WorkerSetup Network::setup(const std::string& name, std::size_t host, int port) const {
  return {.name = name,
          .flags = {"--trusted-network"},
          .launcher = launcher(host),
          .listen = address(host, 0, port)};
}

std::size_t Network::received_bytes(std::size_t host, std::size_t bridge) const {
  std::ifstream table(fmt::format("/proc/{}/net/dev", hosts_.at(host).pid()));
  for (std::string word; table >> word && word != fmt::format("eth{}:", bridge);) {
  }
  std::size_t bytes = 0;
  table >> bytes;
  return bytes;
}

std::vector<std::string> Network::launcher(std::size_t host) const {
  return {"nsenter", fmt::format("--net=/proc/{}/ns/net", hosts_.at(host).pid())};
}

}  // namespace opchain::testing
