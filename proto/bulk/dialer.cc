#include "proto/bulk/dialer.h"

#include "core/limits.h"
#include "core/system/socket_address.h"
#include "proto/bulk/tls_pipe.h"

namespace opchain::wire {
namespace {

using namespace std::chrono_literals;

// A firewall that drops packets delays the first transfer by this much. It allows for one lost SYN.
constexpr auto kConnectPatience = 1500ms;
constexpr std::size_t kTransferRingBytes = 1 * kMiB;

bool ends_share_address(const Descriptor& socket) {
  const std::optional<Address> peer = remote_end(socket.get());
  const std::optional<Address> own = local_end(socket.get());
  return peer && (peer->is_loopback() || (own && own->host == peer->host));
}

// Whoever has seen a worker's abstract name could take it on another host, and be sent its clients'
// data there. A connection to this host's own address has that address at both ends.
Async<bool> is_this_host(Reactor& reactor, Address address) {
  if (address.is_loopback()) co_return true;
  const Result<Descriptor> socket = co_await reactor.connect(address, kConnectPatience);
  co_return socket.ok() && ends_share_address(*socket);
}

Async<Result<std::unique_ptr<Pipe>>> dial_local(Reactor& reactor, BulkRoute route,
                                                std::size_t ring_bytes) {
  Address address{.path = route.local};
  const bool abstract = route.local.starts_with('@');
  if (abstract) address.path[0] = '\0';
  Result<Descriptor> socket = co_await reactor.connect(address, kConnectPatience);
  if (!socket.ok()) co_return socket.status();
  if (abstract) {
    const Result<Address> host = parse_address(route.address);
    if (!host.ok()) co_return host.status();
    const bool trusted = co_await is_this_host(reactor, *host);
    if (!trusted) co_return broken("it is on another host");
  }
  co_return open_shared_pipe(std::move(*socket), ring_bytes);
}

}  // namespace

Async<Result<std::unique_ptr<Pipe>>> dial_bulk(Reactor& reactor, BulkRoute route, Channel best,
                                               std::size_t ring_bytes, std::shared_ptr<Tls> tls) {
  if (best == Channel::kShm && !route.local.empty()) {
    Result<std::unique_ptr<Pipe>> pipe = co_await dial_local(reactor, route, ring_bytes);
    if (pipe.ok()) co_return pipe;
  }
  if (best == Channel::kGrpc || route.address.empty()) co_return broken("it has no bulk endpoint");
  const Result<Address> address = parse_address(route.address);
  if (!address.ok()) co_return address.status();
  Result<Descriptor> socket = co_await reactor.connect(*address, kConnectPatience);
  if (!socket.ok()) co_return socket.status();
  if (tls != nullptr && !address->is_unix())
    co_return open_tls_pipe(std::move(*socket), *tls, *address);
  co_return open_socket_pipe(std::move(*socket), Channel::kTcp);
}

PipePool::Call::Call(PipePool& pool, std::optional<std::string> key, std::unique_ptr<Pipe> pipe,
                     bool is_new)
    : Conversation(pool.reactor_, std::move(pipe)),
      pool(pool),
      key(std::move(key)),
      is_new(is_new) {
  pool.calls_.insert(this);
}

PipePool::Call::~Call() {
  pool.calls_.erase(this);
  if (pool.closed_ || !key) return;
  Kept& kept = pool.touch(*key);
  // Something else listens there.
  if (is_new && asked && !answered && !timed_out && !pipe().severed()) kept.unreachable = true;
  if (finished && !pipe().severed() && kept.pipes.size() < Limits::kMaxIdlePipes) {
    kept.pipes.push_back(release());
  }
}

Async<std::unique_ptr<PipePool::Call>> PipePool::open(BulkRoute route) {
  const std::string key = route.local + '\n' + route.address;
  if (closed_) co_return nullptr;
  if (const auto found = kept_.find(key); found != kept_.end()) {
    if (found->second.unreachable) co_return nullptr;
    for (auto& pipes = found->second.pipes; !pipes.empty();) {
      std::unique_ptr<Pipe> pipe = std::move(pipes.back());
      pipes.pop_back();
      // An idle pipe has nothing to read, unless its other end has gone.
      if (pipe->arm(true, false) == 0 || pipe->readable()) continue;
      co_return std::make_unique<Call>(*this, key, std::move(pipe), false);
    }
  }
  Result<std::unique_ptr<Pipe>> pipe =
      co_await dial_bulk(reactor_, route, best_, kTransferRingBytes, tls_);
  if (closed_) co_return nullptr;
  if (pipe.ok()) co_return std::make_unique<Call>(*this, key, std::move(*pipe), true);
  touch(key).unreachable = true;
  co_return nullptr;
}

Async<std::unique_ptr<PipePool::Call>> PipePool::open_shared(BulkRoute route,
                                                             std::size_t ring_bytes) {
  Result<std::unique_ptr<Pipe>> pipe = co_await dial_local(reactor_, route, ring_bytes);
  if (closed_ || !pipe.ok()) co_return nullptr;
  co_return std::make_unique<Call>(*this, std::nullopt, std::move(*pipe), true);
}

PipePool::Kept& PipePool::touch(const std::string& key) {
  if (kept_.size() >= Limits::kMaxPeerChannels && !kept_.contains(key)) kept_.erase(kept_.begin());
  Kept& kept = kept_[key];
  kept.last_use = reactor_.now();
  if (!sweep_timer_.pending()) sweep_later();
  return kept;
}

void PipePool::sweep_later() {
  sweep_timer_.set(reactor_, reactor_.now() + memory_ / 2, [this] {
    const Time oldest = reactor_.now() - memory_;
    absl::erase_if(kept_, [&](const auto& entry) { return entry.second.last_use < oldest; });
    if (!kept_.empty()) sweep_later();
  });
}

void PipePool::sever() {
  for (Call* const call : calls_) call->pipe().sever();
  kept_.clear();
  sweep_timer_.cancel();
}

void PipePool::close() {
  closed_ = true;
  sever();
}

}  // namespace opchain::wire
