// A bulk connection's requests. Each is checked on the loop, and its bytes move on the reactor.
#include <poll.h>
#include <sys/socket.h>

#include "core/text.h"
#include "daemon/runtime/ops/session_ops.h"
#include "daemon/server/data_plane.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/messages.h"
#include "daemon/server/services.h"
#include "daemon/transfer/windows.h"
#include "proto/bulk/tls_pipe.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

using wire::Async;
using wire::GoTo;

// Longer than a dialler keeps an idle pipe.
constexpr std::chrono::seconds kIdlePatience{60};
constexpr int kPulsesPerPatience = 4;
// Of a session's quota: what its client may keep mapped.
constexpr std::size_t kLentFraction = 4;

// Its coroutines begin and end on the loop, and return whether the pipe can take another request.
class BulkConnection {
 public:
  BulkConnection(Frontend& frontend, std::unique_ptr<wire::Pipe> pipe, std::string caller)
      : frontend_(frontend),
        plane_(frontend.plane),
        conversation_(std::make_shared<wire::Conversation>(plane_.reactor, std::move(pipe))),
        caller_(std::move(caller)) {}

  // All of the request must come within `patience`.
  Async<bool> receive(Duration patience) {
    Timer timer;
    timer.set(frontend_.loop, frontend_.loop.now() + patience,
              [this] { conversation_->pipe().sever(); });
    co_await GoTo(plane_.reactor);
    conversation_->patience = patience;
    conversation_->answered = false;
    const Status status = co_await conversation_->receive(request_);
    co_await GoTo(frontend_.loop);
    if (!status.ok() && status.code() == ErrorCode::kPermissionDenied) {
      static_cast<void>(
          frontend_.gate.deny(caller_, fmt::format("a TLS handshake ({})", status.message())));
    } else if (!status.ok() && conversation_->answered) {
      static_cast<void>(frontend_.gate.deny(caller_, "a bulk request that it can't read"));
    }
    co_return status.ok();
  }

  Async<bool> answer() {
    reply_.Clear();
    admitted_ = false;
    if (request_.kind() == v1::BulkRequest::JOIN) co_return join();
    const Result<std::shared_ptr<Endpoint>> endpoint = admit();
    if (!endpoint.ok()) co_return refuse(endpoint.status());
    admitted_ = true;
    if (request_.kind() == v1::BulkRequest::OFFER) co_return offer(**endpoint);

    const auto cancel = [conversation = std::weak_ptr(conversation_), &plane = plane_] {
      plane.reactor.post([conversation, &plane] {
        if (const auto held = conversation.lock()) plane.carrier.cancel(*held);
      });
    };
    const bool gets = request_.kind() == v1::BulkRequest::GET;
    const Outcome outcome = co_await hold(**endpoint, gets);
    if (!outcome.status.ok()) co_return refuse(outcome.status);
    const Endpoint::Transfer transfer(**endpoint, cancel);
    const std::uint64_t since = (*endpoint)->session()->begin_hold();
    const Object* const object = (*endpoint)->session()->objects().find(id());
    const bool downloads = gets && !request_.has_ticket() && object != nullptr &&
                           object->exported && outcome.value.storage != nullptr;
    if (downloads) ++outcome.value.storage->downloads;
    Async<bool> move = gets ? get(**endpoint, outcome.value) : put(**endpoint, outcome.value);
    const bool open = co_await move;
    if (downloads) --outcome.value.storage->downloads;
    if (Session* const session = (*endpoint)->session()) session->end_hold(since);
    co_return open;
  }

 private:
  // For a short message, when nothing else is on its way.
  bool say(const v1::BulkReply& reply) {
    const std::string bytes = wire::framed(reply);
    const Result<std::size_t> count = conversation_->pipe().write(std::as_bytes(std::span(bytes)));
    if (count.ok() && *count == bytes.size()) return true;
    conversation_->pipe().sever();
    return false;
  }

  bool refuse(const Status& why) {
    wire::encode(why, *reply_.mutable_error());
    constexpr std::size_t kMaxMessageBytes = 16 * kKiB;
    if (why.message().size() > kMaxMessageBytes) {
      reply_.mutable_error()->set_message(printable(why.message().substr(0, kMaxMessageBytes / 4)));
    }
    return say(reply_) && admitted_;
  }

  bool join() {
    const Ticket ticket = wire::decode(request_.ticket());
    if (const Status fault = plane_.fabric.admit(ticket); !fault.ok()) {
      return refuse(frontend_.gate.deny(caller_, fault.message()));
    }
    frontend_.gate.welcome(caller_);
    if (say(reply_)) plane_.fabric.attach(ticket, conversation_->release());
    return false;
  }

  bool offer(Endpoint& endpoint) {
    if (!conversation_->pipe().rings()) return refuse(invalid("this connection has no rings"));
    // The reply is the last that they carry for this connection.
    if (say(reply_)) endpoint.offer(request_.admission().id(), *conversation_->pipe().rings());
    return false;
  }

  Result<std::shared_ptr<Endpoint>> admit() {
    const v1::BulkRequest::Kind kind = request_.kind();
    const bool for_clients = kind == v1::BulkRequest::PUT || kind == v1::BulkRequest::OFFER;
    if (kind != v1::BulkRequest::GET && (!for_clients || request_.has_ticket())) {
      return frontend_.gate.deny(caller_, "a bulk request that it doesn't know");
    }
    if (request_.has_ticket()) return frontend_.redeem(wire::decode(request_.ticket()), caller_);
    if (request_.has_admission()) {
      const auto endpoint = frontend_.admit_client(wire::decode(request_.admission()), caller_);
      if (!endpoint.ok()) return endpoint;
      session_key_ = (*endpoint)->key();
    }
    if (session_key_.empty())
      return frontend_.gate.deny(caller_, "a bulk request without a ticket");
    return frontend_.find(session_key_);
  }

  Id id() const { return request_.has_ticket() ? request_.ticket().id() : request_.id(); }
  std::uint64_t asker() const {
    return request_.has_ticket() ? request_.asker() : std::hash<std::string>()(session_key_);
  }

  // Waits for the object, or for its storage, and meanwhile shows the asker that this worker lives.
  Async<Outcome> hold(Endpoint& endpoint, bool gets) {
    Outcome outcome;
    wire::Latch ended;
    const auto on_end = [&](Outcome given) {
      outcome = std::move(given);
      ended.open();
    };
    const Duration patience =
        std::chrono::milliseconds(std::min<std::uint64_t>(request_.patience_ms(), 60'000));
    outcome.status = endpoint.hold(gets ? "export" : "fill", id(), request_.has_ticket(), on_end,
                                   wire::timeout_of(request_.start_within_us()));
    if (!outcome.status.ok()) co_return outcome;
    Timer timer;
    if (patience != Duration()) pulse_every(patience / kPulsesPerPatience, timer);
    co_await ended;
    co_return outcome;
  }

  void pulse_every(Duration period, Timer& timer) {
    timer.set(frontend_.loop, frontend_.loop.now() + period, [this, period, &timer] {
      v1::BulkReply pulse;
      pulse.set_pending(true);
      if (say(pulse)) pulse_every(period, timer);
    });
  }

  void try_to_lend(Session& session, const HeldTensor& tensor, ElementRange range) {
    if (conversation_->pipe().channel() != Channel::kShm || !tensor.view.dense() ||
        range.first == range.end || plane_.carrier.stages(tensor.device)) {
      return;
    }
    Account& account = session.account(tensor.device);
    const std::size_t item = item_size(tensor.view.dtype);
    const std::optional<SharedRegion> region =
        account.locate(*tensor.storage,
                       {tensor.view.data + (range.first * item), (range.end - range.first) * item});
    const std::optional<wire::Loan> loan =
        region ? conversation_->pipe().lend(region->descriptor, region->offset) : std::nullopt;
    if (!loan) return;
    v1::BulkReply::Loan& lent = *reply_.mutable_loan();
    lent.set_slot(loan->slot);
    lent.set_fresh(loan->fresh);
    lent.set_offset(loan->offset);
    lent.set_kept(request_.keep() && !request_.has_ticket() &&
                  session.objects().lend(id(), account.quota_bytes() / kLentFraction));
  }

  // On the reactor.
  Async<Status> send(const HeldTensor& tensor, ElementRange range) {
    Carrier& carrier = plane_.carrier;
    if (!reply_.gpu().empty()) {
      const Result<bool> moved =
          co_await send_through_window(*carrier.copier(tensor.device), *conversation_, tensor.view);
      if (!moved.ok() || *moved) co_return moved.status();
    }
    co_return co_await carrier.send(*conversation_, tensor, range.first, range.end, asker());
  }

  Async<bool> get(Endpoint& endpoint, const HeldTensor& tensor) {
    const Result<ElementRange> range =
        element_range(tensor.view, request_.offset(), request_.length());
    if (!range.ok()) co_return refuse(range.status());
    wire::encode(tensor.view, *reply_.mutable_spec());
    try_to_lend(*endpoint.session(), tensor, *range);
    if (offers_window(plane_.carrier, conversation_->pipe(), request_, tensor)) {
      reply_.set_gpu(plane_.carrier.copier(tensor.device)->identity());
    }

    co_await GoTo(plane_.reactor);
    // A peer that waits for memory may take any time.
    conversation_->patience = request_.has_ticket() ? wire::kForever : kIdlePatience;
    Status status = co_await conversation_->send(reply_);
    if (status.ok() && !reply_.has_loan()) {
      status = co_await send(tensor, *range);
    } else if (status.ok() && !reply_.loan().kept()) {
      status = co_await conversation_->receive(request_);
    }
    // Before the tensor is let go, so that a reader knows if it was too late.
    if (!status.ok()) conversation_->pipe().revoke_loans();
    co_await GoTo(frontend_.loop);
    if (status.ok()) {
      frontend_.worker.counters().sent_bytes +=
          (range->end - range->first) * item_size(tensor.view.dtype);
    }
    co_return status.ok();
  }

  Async<bool> put(Endpoint& endpoint, const HeldTensor& tensor) {
    const Duration patience = frontend_.worker.limits().placeholder_timeout;
    co_await GoTo(plane_.reactor);
    conversation_->patience = patience;
    wire::Incoming incoming(*conversation_);
    Status status = co_await conversation_->send(reply_);
    if (status.ok()) status = co_await plane_.carrier.receive(incoming, tensor, asker());
    co_await GoTo(frontend_.loop);
    // First, as the client may free it as soon as it has the reply.
    if (endpoint.session() != nullptr) end_fill(*endpoint.session(), id(), status.ok());
    co_return status.ok() && say(reply_);
  }

  Frontend& frontend_;
  DataPlane& plane_;
  // The reactor may be about to cancel it.
  const std::shared_ptr<wire::Conversation> conversation_;
  const std::string caller_;
  // For a client that has been admitted.
  std::string session_key_;
  // Of the request that is being answered.
  bool admitted_ = false;
  v1::BulkRequest request_;
  v1::BulkReply reply_;
};

// For a socket that is readable.
Result<std::unique_ptr<wire::Pipe>> accept(Descriptor socket, Channel channel,
                                           const wire::Tls* tls) {
  if (tls == nullptr || wire::is_unix_socket(socket))
    return wire::accept_pipe(std::move(socket), channel);
  return wire::accept_tls_pipe(std::move(socket), *tls);
}

}  // namespace

wire::Detached serve_bulk(Frontend& frontend, Descriptor socket, Channel channel,
                          std::string caller) {
  DataPlane& plane = frontend.plane;
  if (frontend.exiting) co_return;
  ++plane.connections;
  // Until its first request, which either has a good ticket or ends it.
  std::optional<Lobby::Seat> seat(std::in_place, plane.bulk_lobby, socket);
  const Duration patience = frontend.worker.limits().stranger_timeout;
  co_await plane.reactor.ready(socket.get(), POLLIN, patience);
  Result<std::unique_ptr<wire::Pipe>> pipe = accept(std::move(socket), channel, plane.tls.get());
  co_await GoTo(frontend.loop);

  std::optional<BulkConnection> connection;
  bool open = false;
  if (pipe.ok()) {
    connection.emplace(frontend, std::move(*pipe), std::move(caller));
    open = co_await connection->receive(patience);
  } else if (pipe.status().code() == ErrorCode::kInvalidArgument) {
    static_cast<void>(frontend.gate.deny(caller, pipe.status().message()));
  }
  // Its ticket stays unspent, for the caller's next try.
  if (seat->was_cut()) open = false;
  seat.reset();
  while (open) {
    open = co_await connection->answer();
    if (open) open = co_await connection->receive(kIdlePatience);
  }
  --plane.connections;
}

}  // namespace opchain::daemon
