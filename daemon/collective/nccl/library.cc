#include "daemon/collective/nccl/library.h"

#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <filesystem>
#include <fstream>

#include "core/system/environment.h"
#include "core/system/secrets.h"
#include "core/system/socket_address.h"
#include "core/text.h"

namespace opchain::daemon::nccl {
namespace {

constexpr int kOldestVersion = NCCL_VERSION(2, 22, 0);

struct Interface {
  // Empty stands for all.
  std::string name;
  int family;
};

std::string_view bytes_of(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const in_addr& host = reinterpret_cast<const sockaddr_in&>(address).sin_addr;
    return {reinterpret_cast<const char*>(&host), sizeof host};
  }
  const in6_addr& host = reinterpret_cast<const sockaddr_in6&>(address).sin6_addr;
  return {reinterpret_cast<const char*>(&host), sizeof host};
}

// Nothing for loopback, and for an address that isn't this host's.
std::optional<Interface> interface_of(const Address& address) {
  if (address.is_unix()) return std::nullopt;
  const Result<std::vector<SocketAddress>> found = look_up(address);
  if (!found.ok()) return std::nullopt;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> interfaces(first, ::freeifaddrs);

  for (const SocketAddress& wanted : *found) {
    const int family = wanted.storage.ss_family;
    if (wanted.numeric.is_wildcard()) return Interface{"", family};
    const std::string_view host = bytes_of(reinterpret_cast<const sockaddr&>(wanted.storage));
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      if (each->ifa_addr != nullptr && each->ifa_addr->sa_family == family &&
          (each->ifa_flags & IFF_LOOPBACK) == 0 && bytes_of(*each->ifa_addr) == host) {
        return Interface{each->ifa_name, family};
      }
    }
  }
  return std::nullopt;
}

// Of the listeners' interfaces, the advertised one or else the first.
std::optional<Interface> choose_interface(const Exposure& exposure) {
  if (!exposure.trusted_network) return std::nullopt;
  std::optional<Interface> advertised;
  if (exposure.advertised) advertised = interface_of(*exposure.advertised);
  std::optional<Interface> chosen;
  for (const Address& listener : exposure.listeners) {
    std::optional<Interface> own = interface_of(listener);
    if (own && advertised && (own->name.empty() || own->name == advertised->name)) {
      return advertised;
    }
    if (!chosen) chosen = std::move(own);
  }
  return chosen;
}

void configure(const std::optional<Interface>& interface) {
  std::vector<std::string> entries = {
      // Each of these would open a listener somewhere else.
      "NCCL_RAS_ENABLE=0", "NCCL_OOB_NET_ENABLE=0", "NCCL_COMM_ID",
      // It would override the communicator's own setting, and a call that blocks can't be aborted.
      "NCCL_COMM_BLOCKING=0",
      // Another GPU of the process may have no access to a buffer, or use it after an abort.
      "NCCL_P2P_DIRECT_DISABLE=1"};
  if (!interface) {
    entries.insert(entries.end(), {"NCCL_SOCKET_IFNAME==lo", "NCCL_NET=Socket", "NCCL_IB_DISABLE=1",
                                   "NCCL_NET_PLUGIN=none"});
  } else if (!interface->name.empty()) {
    // The second sign asks for that very name, and not for all that begin so.
    entries.push_back("NCCL_SOCKET_IFNAME==" + interface->name);
    entries.emplace_back(interface->family == AF_INET ? "NCCL_SOCKET_FAMILY=AF_INET"
                                                      : "NCCL_SOCKET_FAMILY=AF_INET6");
  }
  amend_environment(entries);
}

Result<Library> open(const Exposure& exposure) {
  const std::optional<Interface> interface = choose_interface(exposure);
  configure(interface);
  // It is never unloaded, as it has threads of its own.
  void* const handle = ::dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return invalid("NCCL can't be loaded: {}", printable(::dlerror()));

  Library library;
  library.reaches_other_hosts = interface.has_value();
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(handle, name));
    if (function == nullptr) missing = name;
  };
#define OPCHAIN_FIND(name) find(library.name, #name);
  OPCHAIN_NCCL_FUNCTIONS(OPCHAIN_FIND)
#undef OPCHAIN_FIND
  if (missing != nullptr) return invalid("this host's NCCL has no {}", missing);

  int version = 0;
  OPCHAIN_RETURN_IF_FAILED(library.check(library.ncclGetVersion(&version), "ncclGetVersion"));
  if (version >= kOldestVersion) return library;
  return invalid("this host's NCCL is version {}, and the oldest that works is {}", version,
                 kOldestVersion);
}

}  // namespace

const Result<Library>& Library::load(const Exposure& exposure) {
  static const Result<Library> library = open(exposure);
  return library;
}

Status Library::check(ncclResult_t result, std::string_view call) const {
  if (result == ncclSuccess || result == ncclInProgress) return {};
  return failure(ErrorCode::kFailed, "{} failed: {}", call, ncclGetErrorString(result));
}

std::string loopback_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", error);
  return boot.empty() || error ? std::to_string(random_number()) : boot + network;
}

}  // namespace opchain::daemon::nccl
