#include "core/system/address.h"

#include <absl/strings/ascii.h>
#include <arpa/inet.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <filesystem>

#include "core/system/environment.h"
#include "core/system/private_folder.h"
#include "core/text.h"

namespace opchain {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";
constexpr std::string_view kAllPrefix = "all:";
constexpr std::size_t kMaxPathBytes = sizeof(sockaddr_un::sun_path) - 1;
constexpr std::size_t kNone = std::string_view::npos;

bool is_host_name(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
}

bool is_ip(int family, std::string_view text) {
  in6_addr ignored;
  return !text.contains('\0') && ::inet_pton(family, std::string(text).c_str(), &ignored) == 1;
}

bool is_ipv4_or_name(std::string_view text) {
  // The resolver would read "7470" as 0.0.29.46, and "010.0.0.1" as octal.
  const bool numeric = text.find_first_not_of("0123456789.") == kNone;
  return numeric ? is_ip(AF_INET, text) : is_host_name(text);
}

// With or without a zone, as in fe80::1%eth0.
bool is_ipv6(std::string_view text) {
  const std::size_t zone = text.find('%');
  return is_ip(AF_INET6, text.substr(0, zone)) &&
         (zone == kNone || is_host_name(text.substr(zone + 1)));
}

// This and the next three functions return just the fault.
Result<Address> parse_path(std::string_view text) {
  if (text.empty() || text.ends_with('/')) return invalid("it needs the socket's file name");
  if (printable(text) != text) return invalid("the path must be printable UTF-8");
  while (text.starts_with("//")) text.remove_prefix(1);  // gRPC's tools write unix:///path.
  std::error_code error;
  std::string path = std::filesystem::absolute(text, error);
  if (error) return invalid("the current folder is unusable: {}", error.message());
  if (path.size() > kMaxPathBytes) {
    return invalid("its absolute path has {} bytes, and a socket's can have {}", path.size(),
                   kMaxPathBytes);
  }
  return Address{.path = std::move(path)};
}

Result<Address> with_port(std::string_view host, std::string_view rest) {
  Address address{.host = std::string(host)};
  if (rest.empty()) return address;
  const char* last = rest.data() + rest.size();
  const auto [end, error] = std::from_chars(rest.data() + 1, last, address.port);
  if (rest[0] != ':' || error != std::errc() || end != last) {
    return invalid("the port must be a number from 0 to 65535, after a colon");
  }
  return address;
}

Result<Address> parse_host_and_port(std::string_view text) {
  if (text.starts_with('[')) {
    const std::size_t close = text.find(']');
    if (close == kNone || !is_ipv6(text.substr(1, close - 1))) {
      return invalid("brackets must enclose an IPv6 address, as in [::1]:7470");
    }
    return with_port(text.substr(1, close - 1), text.substr(close + 1));
  }
  if (text.contains("://")) return invalid("write host:port, without a scheme");
  if (text.contains('/')) return invalid("write a socket's path as unix:PATH");
  if (text.contains(',')) return invalid("give each address on its own");
  if (std::ranges::count(text, ':') > 1) {
    return invalid("write an IPv6 address in brackets, as in [::1]:7470");
  }
  const std::string_view host = text.substr(0, text.find(':'));
  if (!is_ipv4_or_name(host)) {
    return invalid("it needs a host name or an IP address, as in node1:7470 or 127.0.0.1:7470");
  }
  return with_port(host, text.substr(host.size()));
}

Result<Address> parse_tcp(std::string_view text) {
  if (names_all_workers(text)) return invalid("all:NAME can't stand here; give one worker");
  const std::size_t at = text.find('@');
  if (at == kNone) return parse_host_and_port(text);
  Result<Address> address = parse_host_and_port(text.substr(at + 1));
  if (!address.ok()) return address;
  address->name = text.substr(0, at);
  if (is_ipv4_or_name(address->name)) return address;
  return invalid("before the @ goes the name in its certificate, as in node1@10.0.0.1:7470");
}

Status not_an_address(std::string_view text, const Status& fault) {
  return invalid("{} is not an address: {}", quote(text), fault.message());
}

std::filesystem::path default_folder() {
  const std::filesystem::path temporary = environment_variable("TMPDIR");
  return (temporary.is_absolute() ? temporary : "/tmp") / fmt::format("opchain-{}", ::geteuid());
}

}  // namespace

Result<Address> parse_address(std::string_view text) {
  Result<Address> address =
      text.starts_with(kUnixPrefix) ? parse_path(text.substr(kUnixPrefix.size())) : parse_tcp(text);
  return address.ok() ? address : not_an_address(text, address.status());
}

bool names_all_workers(std::string_view text) {
  return text.starts_with(kAllPrefix) &&
         text.find_first_not_of("0123456789", kAllPrefix.size()) != kNone;
}

Result<Address> parse_all_workers(std::string_view text) {
  Result<Address> address = parse_tcp(text.substr(kAllPrefix.size()));
  if (!address.ok()) return not_an_address(text, address.status());
  if (address->name.empty()) address->name = address->host;
  if (is_ipv4_or_name(address->name)) return address;
  return not_an_address(text, invalid("all: is followed by a name, as in all:workers:7470"));
}

std::string to_string(const Address& address) {
  if (address.is_unix()) return std::string(kUnixPrefix) + address.path;
  const std::string host = address.host.contains(':') ? '[' + address.host + ']' : address.host;
  return fmt::format("{}{}{}:{}", address.name, address.name.empty() ? "" : "@", host,
                     address.port);
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name = {};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

Address default_address() {
  return {.path = (default_folder() / "worker.sock").lexically_normal()};
}

Status secure_default_address() {
  Status status = make_private_folder(default_folder());
  if (status.ok()) return status;
  return failure(status.code(), "the default socket is unusable: {}; remove it, or give an address",
                 status.message());
}

}  // namespace opchain
