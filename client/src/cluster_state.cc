#include "client/src/cluster_state.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <future>

#include "client/src/caller.h"
#include "core/system/environment.h"
#include "core/system/secrets.h"
#include "core/text.h"
#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"

namespace opchain::detail {
namespace {

constexpr std::chrono::milliseconds kConnectRetry{20};

v1::OpenSessionRequest session_request(const ConnectOptions& options, const std::string& job_id) {
  v1::OpenSessionRequest request;
  request.set_protocol_version(kProtocolVersion);
  request.set_lease_ms(
      static_cast<std::uint64_t>(std::max<std::int64_t>(options.lease.count(), 1)));
  request.set_memory_quota_bytes(options.memory_quota_bytes);

  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), HOST_NAME_MAX);
  const std::string name =
      options.job_name.empty() ? program_invocation_short_name : options.job_name;
  v1::ClientInfo& client = *request.mutable_client();
  client.set_job_id(job_id);
  client.set_job_name(is_utf8(name) ? name : printable(name));
  client.set_host(printable(host.data()));
  client.set_pid(::getpid());
  return request;
}

// With the client, or with another of `routes`. A wrong guess costs only speed.
bool shares_host(const Address& address, const std::vector<Route>& routes) {
  const std::string& host = address.host;
  return address.is_unix() || host == "localhost" || host == "::1" || host.starts_with("127.") ||
         std::ranges::count(routes, host, [](const Route& route) { return route.address.host; }) >
             1;
}

// Calls `action` on every link at once, since each call may wait for a worker.
template <class Action>
void for_each_at_once(const std::vector<std::shared_ptr<Link>>& links, Action action) {
  std::vector<std::jthread> threads;
  threads.reserve(links.size());
  for (const std::shared_ptr<Link>& link : links) threads.emplace_back(action, link);
}

}  // namespace

ClusterState::ClusterState(ConnectOptions options)
    : options_(std::move(options)), job_id_(random_secret().substr(0, 12)) {}

ClusterState::~ClusterState() {
  const Status unseen = close(std::uncaught_exceptions() <= exceptions_at_birth_);
  if (!unseen.ok()) fmt::print(stderr, "opchain: a failure went unseen: {}\n", unseen.message());
}

std::vector<Route> ClusterState::routes_to(const std::vector<std::string>& addresses) const {
  std::vector<Route> routes;
  for (const Address& address : resolve_workers(addresses).value_or_throw()) {
    routes.push_back(
        {address, address.is_unix() ? "" : resolve_token(options_.token_file).value_or_throw()});
  }
  return routes;
}

std::shared_ptr<Link> ClusterState::open(const Route& route, bool shares_host,
                                         const std::stop_token& stop) {
  v1::OpenSessionRequest request = session_request(options_, job_id_);
  request.set_share_memory(shares_host);
  const auto deadline = std::chrono::system_clock::now() + options_.connect_timeout;
  while (true) {
    wire::Connection connection(route.address);
    grpc::ClientContext call;
    const std::stop_callback cancel(stop, [&] { call.TryCancel(); });
    wire::authorize(call, route.token);
    call.set_deadline(deadline);
    v1::OpenSessionResponse session;
    const grpc::Status ending =
        v1::Worker::Stub(connection.channel()).OpenSession(&call, request, &session);
    if (ending.ok()) {
      auto link = std::make_shared<Link>(context_, loop_, *reactor_, flusher_, route,
                                         std::move(connection), std::move(session));
      link->start();
      return link;
    }
    // The last attempt has time to fail for its real reason.
    if (ending.error_code() != grpc::UNAVAILABLE ||
        std::chrono::system_clock::now() + 2 * kConnectRetry >= deadline) {
      throw wire::call_status(ending, call, to_string(route.address)).error();
    }
    std::this_thread::sleep_for(kConnectRetry);
  }
}

std::vector<std::shared_ptr<Link>> ClusterState::add(const std::vector<Route>& routes) {
  refuse_if_forked();
  const std::lock_guard membership(membership_mutex_);
  const std::vector<std::shared_ptr<Link>> before = links();
  std::stop_source interrupted;
  std::vector<std::future<std::shared_ptr<Link>>> attempts;
  attempts.reserve(routes.size());
  for (const Route& route : routes) {
    const bool shared = shares_host(route.address, routes);
    attempts.push_back(std::async(
        std::launch::async, [&, shared] { return open(route, shared, interrupted.get_token()); }));
  }

  std::exception_ptr interruption;
  try {
    for (auto& attempt : attempts) {
      wait_until(
          [&](Duration time) { return attempt.wait_for(time) == std::future_status::ready; });
    }
    links();  // It throws if the cluster has been closed.
  } catch (...) {
    interruption = std::current_exception();
    interrupted.request_stop();
  }

  std::vector<std::shared_ptr<Link>> added;
  Status status;
  for (auto& attempt : attempts) {
    try {
      added.push_back(attempt.get());
    } catch (const Error& error) {
      if (status.ok()) status = Status(error);
    }
  }
  absl::flat_hash_set<std::uint64_t> members;
  for (const auto& link : before) {
    if (link->ended().ok()) members.insert(link->session().incarnation());
  }
  for (const auto& link : added) {
    if (!members.insert(link->session().incarnation()).second && status.ok()) {
      status = invalid("worker {} is in the cluster already", link->address());
    }
  }
  if (interruption || !status.ok()) {
    for_each_at_once(added, &Link::close);
    if (interruption) std::rethrow_exception(interruption);
    throw status.error();
  }

  // A new session takes the place of a lost one at the same address.
  for (const auto& link : added) {
    const auto old = std::ranges::find(before, link->address(), &Link::address);
    if (old != before.end()) (*old)->supersede(*link);
    const std::lock_guard lock(mutex_);
    if (old == before.end()) {
      links_.push_back(link);
    } else {
      std::ranges::replace(links_, *old, link);
    }
  }
  return added;
}

void ClusterState::adopt(std::vector<std::shared_ptr<LaunchedWorker>> workers) {
  const std::lock_guard membership(membership_mutex_);
  launched_ = std::move(workers);
}

void ClusterState::remove(const std::string& address) {
  const std::string canonical = to_string(parse_address(address).value_or_throw());
  const std::vector<std::shared_ptr<Link>> all = links();
  const auto link = std::ranges::find(all, canonical, &Link::address);
  if (link == all.end()) throw invalid("worker {} is not in the cluster", canonical).error();
  drain({*link});
  const std::lock_guard membership(membership_mutex_);
  (*link)->close();
  const std::lock_guard lock(mutex_);
  std::erase(links_, *link);
}

std::vector<std::shared_ptr<Link>> ClusterState::links() const {
  refuse_if_forked();
  const std::lock_guard lock(mutex_);
  if (closed_) throw Error(ErrorCode::kSessionClosed, "the cluster has been closed");
  return links_;
}

void ClusterState::drain(const std::vector<std::shared_ptr<Link>>& links) const {
  std::vector<Future<void>> barriers;
  barriers.reserve(links.size());
  for (const auto& link : links) barriers.push_back(sync(*link, 0));
  // A barrier fails only when its worker or a GPU is lost, which the ledger knows.
  for (const Future<void>& barrier : barriers) barrier.wait();
  for (const auto& link : links) link->transfers().wait(0);
  context_->saves.wait(0);
}

Status ClusterState::close(bool finish_work) {
  if (forked()) return {};
  // A wait that is interrupted leaves the cluster open.
  if (finish_work) {
    std::unique_lock lock(mutex_);
    const std::vector<std::shared_ptr<Link>> open = links_;
    lock.unlock();
    drain(open);
  }

  const std::lock_guard membership(membership_mutex_);
  std::vector<std::shared_ptr<Link>> links;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    links.swap(links_);
  }
  Status unseen = take_failures();
  for_each_at_once(links, &Link::close);
  context_->host_memory->close();
  for (const auto& worker : launched_) worker->ask_to_stop();
  for (const auto& worker : std::exchange(launched_, {})) worker->reap();
  // What the closing itself broke off is no news.
  static_cast<void>(take_failures());
  return finish_work ? unseen : Status();
}

}  // namespace opchain::detail
