// What the tests of TLS start from.
#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include "core/system/address.h"
#include "tests/cluster/cluster_test.h"

using oc::TlsFiles;

// Int64s enough to leave the session's stream, as an upload surely does from 8 MiB.
inline constexpr std::int64_t kLarge = 1 << 20;

inline oc::Address address_of(const WorkerProcess& worker) {
  return oc::parse_address(worker.address()).value_or_throw();
}

inline TlsFiles trusting(const Authority& also, TlsFiles files) {
  files.authority += also.root();
  return files;
}

inline oc::Descriptor connect_to(std::uint16_t loopback_port) {
  oc::Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in to{AF_INET, htons(loopback_port), {htonl(INADDR_LOOPBACK)}, {}};
  REQUIRE(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&to), sizeof to) == 0);
  return socket;
}

inline bool is_cut(const oc::Descriptor& socket) {
  pollfd question{socket.get(), POLLRDHUP, 0};
  return ::poll(&question, 1, 0) == 1;
}

// What a worker logs from now on.
class News {
 public:
  explicit News(WorkerProcess& worker) : process_(worker.process()), from_(process_.err().size()) {}

  std::string text() const { return process_.err().substr(from_); }
  void await(const std::string& words) const {
    eventually([&] { return Contains(words).match(text()); });
    CHECK_THAT(text(), Contains(words));
  }

 private:
  Process& process_;
  std::size_t from_;
};

inline bool are_equal(const oc::Tensor& a, const oc::Tensor& b) {
  return oc::all(a == b).fetch<bool>().get().at(0);
}

inline bool moves(const oc::Device& from, const oc::Device& to) {
  return ints(oc::asarray(iota(kLarge), from).to_device(to)) == iota(kLarge);
}

inline bool reduces(const oc::Group& pair) {
  const std::vector<oc::Tensor> sums = pair.all_reduce(
      {oc::arange(kLarge, pair.devices()[0]), oc::arange(kLarge, pair.devices()[1])});
  return std::ranges::all_of(sums, [](const oc::Tensor& sum) {
    return are_equal(sum, oc::arange(kLarge, sum.device()) * 2);
  });
}
