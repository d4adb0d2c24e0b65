#include "client/src/cluster_state.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <future>

#include "client/src/caller.h"
#include "core/system/environment.h"
#include "core/system/secrets.h"
#include "core/text.h"
#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"
#include "proto/refusal.h"

namespace opchain::detail {
namespace {

constexpr std::chrono::milliseconds kConnectRetry{20};
constexpr std::chrono::milliseconds kRejoinPause{250};
constexpr std::chrono::milliseconds kLookupRetry{250};

v1::OpenSessionRequest session_request(const ConnectOptions& options, const std::string& job_id) {
  v1::OpenSessionRequest request;
  request.set_protocol_version(kProtocolVersion);
  request.set_lease_ms(
      static_cast<std::uint64_t>(std::max<std::int64_t>(options.lease.count(), 1)));
  request.set_memory_quota_bytes(options.memory_quota_bytes);

  const std::string name =
      options.job_name.empty() ? program_invocation_short_name : options.job_name;
  v1::ClientInfo& client = *request.mutable_client();
  client.set_job_id(job_id);
  client.set_job_name(is_utf8(name) ? name : printable(name));
  client.set_host(printable(host_name()));
  client.set_pid(::getpid());
  return request;
}

// With the client, or with another of `routes`. A wrong guess costs only speed.
bool shares_host(const Address& address, const std::vector<Route>& routes) {
  const std::string& host = address.host;
  return address.is_unix() || address.is_loopback() ||
         std::ranges::count(routes, host, [](const Route& route) { return route.address.host; }) >
             1;
}

// Adds what to do, if a worker has refused a client for want of `what`.
Error with_advice(const Status& refusal, bool lacks, std::string_view what) {
  ErrorDetails details = refusal.details();
  if (lacks && details.code == ErrorCode::kPermissionDenied)
    details.message += fmt::format("; give {}", what);
  return Status(std::move(details)).error();
}

// A name may have no addresses until its workers have started.
std::vector<Address> await_workers(const std::vector<std::string>& given,
                                   std::chrono::milliseconds patience) {
  const Time deadline = Time::clock::now() + patience;
  for (Duration delay{};; delay = std::min<Duration>(kLookupRetry, deadline - Time::clock::now())) {
    // Nothing can interrupt a lookup, so a caller who is interrupted leaves it behind.
    std::packaged_task lookup([given, delay] {
      std::this_thread::sleep_for(delay);
      return resolve_workers(given);
    });
    auto pending = lookup.get_future();
    std::thread(std::move(lookup)).detach();
    wait_until([&](Duration time) { return pending.wait_for(time) == std::future_status::ready; });
    Result<std::vector<Address>> found = pending.get();
    if (found.ok() || found.status().code() != ErrorCode::kWorkerLost ||
        Time::clock::now() >= deadline) {
      return std::move(found).value_or_throw();
    }
  }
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
    : options_(std::move(options)), job_id_(random_secret().substr(0, 12)) {
  if (options_.rejoin)
    rejoiner_ = std::jthread(std::bind_front(&ClusterState::keep_rejoining, this));
}

ClusterState::~ClusterState() {
  const Status unseen = close(std::uncaught_exceptions() <= exceptions_at_birth_);
  if (!unseen.ok()) fmt::print(stderr, "opchain: a failure went unseen: {}\n", unseen.message());
}

std::vector<Route> ClusterState::routes_to(const std::vector<std::string>& addresses) const {
  refuse_if_forked();
  const std::vector<Address> workers = await_workers(addresses, options_.connect_timeout);
  // A Unix socket needs neither, so it works whatever the variables say.
  Identity identity;
  if (!std::ranges::all_of(workers, &Address::is_unix)) {
    identity = resolve_identity(options_.token_file, options_.credentials).value_or_throw();
  }
  const std::shared_ptr<wire::Tls> tls = identity.tls ? wire::Tls::make(*identity.tls) : nullptr;
  std::vector<Route> routes;
  routes.reserve(workers.size());
  for (const Address& address : workers) {
    routes.push_back(address.is_unix() ? Route{address} : Route{address, identity.token, tls});
  }
  return routes;
}

bool ClusterState::has_live_member_at(const Address& address) const {
  return std::ranges::any_of(
      links(), [&](const auto& link) { return link->is_at(address) && link->ended().ok(); });
}

std::shared_ptr<Link> ClusterState::open(const Route& route, bool shares_host,
                                         const std::stop_token& stop, bool retries) {
  v1::OpenSessionRequest request = session_request(options_, job_id_);
  request.set_share_memory(shares_host);
  const auto deadline = std::chrono::system_clock::now() + options_.connect_timeout;
  while (true) {
    const Time start = Time::clock::now();
    wire::Connection connection(route.address, route.tls);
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
    const bool unavailable = ending.error_code() == grpc::UNAVAILABLE;
    // A slow failure is no refusal, and asking again would keep an interrupted caller waiting.
    if (unavailable && Time::clock::now() - start < wire::kRefusalPatience) {
      if (const Status refusal = wire::find_refusal(route.address, route.tls); !refusal.ok()) {
        throw with_advice(refusal, route.tls == nullptr,
                          "`credentials`, or set OPCHAIN_CREDENTIALS");
      }
    }
    // The last attempt has time to fail for its real reason.
    if (!retries || !unavailable ||
        std::chrono::system_clock::now() + 2 * kConnectRetry >= deadline) {
      const Status why = wire::call_status(ending, call, to_string(route.address));
      throw with_advice(why, route.token.empty(),
                        "`token_file` or `credentials` with a token, or set OPCHAIN_TOKEN_FILE");
    }
    std::this_thread::sleep_for(kConnectRetry);
  }
}

std::vector<std::shared_ptr<Link>> ClusterState::add(const std::vector<Route>& routes) {
  refuse_if_forked();
  const std::lock_guard membership(membership_mutex_);
  links();  // It throws if the cluster has been closed.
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
    links();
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
  if (interruption || !status.ok()) {
    for_each_at_once(added, &Link::close);
    if (interruption) std::rethrow_exception(interruption);
    throw status.error();
  }
  admit(added);
  return added;
}

void ClusterState::admit(const std::vector<std::shared_ptr<Link>>& added) {
  const std::vector<std::shared_ptr<Link>> before = links();
  absl::flat_hash_set<std::uint64_t> members;
  for (const auto& link : before) {
    if (link->ended().ok()) members.insert(link->session().incarnation());
  }
  for (const auto& link : added) {
    if (members.insert(link->session().incarnation()).second) continue;
    for_each_at_once(added, &Link::close);
    throw invalid("worker {} is in the cluster already", link->address()).error();
  }

  // A new session takes the place of a lost one at the same address.
  for (const auto& link : added) {
    const auto old = std::ranges::find_if(
        before, [&](const auto& known) { return known->is_at(link->route().address); });
    if (old != before.end()) (*old)->supersede(*link);
    const std::lock_guard lock(mutex_);
    if (old == before.end()) {
      links_.push_back(link);
    } else {
      std::ranges::replace(links_, *old, link);
    }
  }
}

void ClusterState::keep_rejoining(const std::stop_token& stop) {
  // A session that its worker has closed stays closed, since an operator may have asked for that.
  const auto stays = [](const std::shared_ptr<Link>& link) {
    const Status ended = link->ended();
    return ended.ok() ||
           (ended.code() != ErrorCode::kWorkerLost && ended.code() != ErrorCode::kWorkerRestarted &&
            ended.code() != ErrorCode::kDraining);
  };
  std::condition_variable_any never;
  while (true) {
    std::unique_lock lock(mutex_);
    if (never.wait_for(lock, stop, kRejoinPause, [&] { return stop.stop_requested(); })) return;
    std::vector<std::shared_ptr<Link>> lost = links_;
    lock.unlock();
    std::erase_if(lost, stays);
    for_each_at_once(lost, [&](const std::shared_ptr<Link>& link) { try_to_rejoin(link, stop); });
  }
}

void ClusterState::try_to_rejoin(const std::shared_ptr<Link>& lost,
                                 const std::stop_token& stop) try {
  std::vector<Route> routes;
  for (const auto& link : links()) routes.push_back(link->route());
  const std::shared_ptr<Link> link =
      open(lost->route(), shares_host(lost->route().address, routes), stop, false);
  // Whoever has the lock may be waiting for this thread to end.
  const std::unique_lock membership(membership_mutex_, std::try_to_lock);
  if (membership && std::ranges::contains(links(), lost)) return admit({link});
  link->close();
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next round tries again.
}

void ClusterState::adopt(std::vector<std::shared_ptr<LaunchedWorker>> workers) {
  const std::lock_guard membership(membership_mutex_);
  launched_ = std::move(workers);
}

void ClusterState::remove(const std::string& address) {
  // There is no lookup: a worker that is on its way out may have left the name already.
  const bool all = names_all_workers(address);
  const Address given =
      (all ? parse_all_workers(address) : parse_address(address)).value_or_throw();
  const auto named = [&] {
    std::vector<std::shared_ptr<Link>> found = links();
    std::erase_if(found, [&](const auto& link) {
      const Address& own = link->route().address;
      return all ? own.name != given.name || own.port != given.port : !link->is_at(given);
    });
    return found;
  };
  std::vector<std::shared_ptr<Link>> leaving = named();
  if (leaving.empty()) {
    throw invalid("worker {} is not in the cluster", all ? address : to_string(given)).error();
  }
  drain(leaving);
  const std::lock_guard membership(membership_mutex_);
  // One may have been rejoined meanwhile.
  leaving = named();
  for_each_at_once(leaving, &Link::close);
  const std::lock_guard lock(mutex_);
  for (const auto& link : leaving) std::erase(links_, link);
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
  rejoiner_ = {};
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
