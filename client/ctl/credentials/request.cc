#include "client/ctl/credentials/request.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "core/system/address.h"
#include "core/system/environment.h"
#include "core/system/secrets.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

constexpr std::uint64_t kMaxDays = 36500;
constexpr std::size_t kMaxHostBytes = 253;

// A host is what an address can have, without a port or a zone.
bool is_host(const std::string& host) {
  const Result<Address> address = parse_address(to_string(Address{.host = host}));
  return address.ok() && address->host == host && !host.contains('%') &&
         host.size() <= kMaxHostBytes && !host.starts_with('.') && !host.contains("..");
}

// In the form that a certificate holds.
Result<std::string> parse_host(const std::string& text) {
  std::string host = absl::AsciiStrToLower(text);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.ends_with('.') && !host.ends_with("..")) host.pop_back();
  if (!host.starts_with("*.")) {
    if (is_host(host)) return host;
    return invalid("{} is not a host name or an IP address, without a port", quote(text));
  }
  // TLS libraries match nothing against a wildcard that is any wider.
  if (is_host("x" + host.substr(1)) && std::ranges::count(host, '.') >= 2) return host;
  return invalid("a wildcard is followed by two labels or more, as in *.cluster.local");
}

Result<Subject> parse_node(const std::string& text) {
  const auto [name, list] =
      std::pair<std::string, std::string>(absl::StrSplit(text, absl::MaxSplits('=', 1)));
  if (name.starts_with('*')) return invalid("give it a name, as in workers={}", printable(name));
  // Its name is one of its hosts, so that NAME@ADDRESS always works.
  std::vector<std::string> hosts = split_list(list);
  if (hosts.empty() && name != text) return invalid("no host follows the =");
  hosts.insert(hosts.begin(), name);

  Subject node{name};
  for (const std::string& given : hosts) {
    const Result<std::string> host = parse_host(given);
    if (!host.ok()) return host.status();
    if (!std::ranges::contains(node.hosts, *host)) node.hosts.push_back(*host);
  }
  return node;
}

Result<User> parse_user(const std::string& name, const std::string& role) {
  OPCHAIN_RETURN_IF_FAILED(check_token_name(name));
  if (name.starts_with('.')) return invalid("a name can't start with a dot, as it names a folder");
  return make_user(name, role);
}

Result<User> parse_client(const std::string& text) {
  const std::size_t equals = text.find('=');
  Result<User> user = parse_user(text.substr(0, equals), "client");
  if (!user.ok() || equals == std::string::npos) return user;
  user->quota = text.substr(equals + 1);
  const Result<std::uint64_t> bytes = parse_bytes(user->quota);
  if (!bytes.ok()) return bytes.status();
  if (*bytes == 0) return invalid("a quota is more than 0; leave it out for none");
  return user;
}

template <class T>
void add(std::vector<T>& all, std::string_view option, const std::string& text, Result<T> parsed) {
  if (parsed.ok() && std::ranges::contains(all, parsed->name, &T::name)) {
    parsed = invalid("the name is given twice");
  }
  if (!parsed.ok()) {
    throw invalid("{} {}: {}", option, quote(text), parsed.status().message()).error();
  }
  all.push_back(std::move(*parsed));
}

}  // namespace

User make_user(const std::string& name, const std::string& role) {
  return {.name = name, .role = role, .quota = "", .token = random_secret()};
}

CredentialsRequest parse_request(const CredentialsOptions& options) {
  if (options.folder.empty()) throw invalid("the folder's name is empty").error();
  if (options.days == 0 || options.days > kMaxDays) {
    throw invalid("--days: certificates last 1 to {} days", kMaxDays).error();
  }
  CredentialsRequest request;
  request.days = static_cast<int>(options.days);
  for (const std::string& text : options.nodes) {
    add(request.nodes, "--node", text, parse_node(text));
  }
  for (const std::string& text : options.admins) {
    add(request.users, "--admin", text, parse_user(text, "admin"));
  }
  for (const std::string& text : options.clients) {
    add(request.users, "--client", text, parse_client(text));
  }
  return request;
}

}  // namespace opchain::ctl
