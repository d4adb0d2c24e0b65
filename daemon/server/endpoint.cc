#include "daemon/server/endpoint.h"

#include <spdlog/spdlog.h>

#include "core/system/secrets.h"
#include "core/text.h"
#include "daemon/server/messages.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

// The client keeps each batch until it is acknowledged, which batches of frees alone never prompt.
constexpr std::uint64_t kMaxUnacknowledgedBatches = 64;
// How long a client that has stopped reading may keep the stream of a closed session.
constexpr std::chrono::seconds kFarewell{1};

}  // namespace

Endpoint::Endpoint(Frontend& frontend)
    : frontend_(frontend), key_(random_secret()), outbox_(frontend.worker.limits()) {}

Result<std::shared_ptr<Endpoint>> Endpoint::open(Frontend& frontend, SessionOptions options) {
  auto endpoint = std::make_shared<Endpoint>(frontend);
  const Result<Session*> session = frontend.worker.open_session(std::move(options), *endpoint);
  if (!session.ok()) return session.status();
  endpoint->session_ = *session;
  frontend.endpoints.emplace(endpoint->key_, endpoint);
  frontend.numbered.emplace((*session)->number(), endpoint);
  const ClientInfo& client = (*session)->options().client;
  spdlog::info("session {} opened for job {}, pid {} on {}, as {}", (*session)->number(),
               quote(client.job_name), client.pid, quote(client.host),
               (*session)->options().caller.name);
  return endpoint;
}

wire::Detached Endpoint::serve(std::shared_ptr<StreamCall> call) {
  Frontend& frontend = call->frontend;
  // One message is reused throughout, so that parsing allocates nothing.
  v1::Batch batch;
  wire::Step read;

  Result<std::shared_ptr<Endpoint>> found = invalid("the stream ended before it named a session");
  if (Status denied = call->authenticate().status(); !denied.ok()) {
    found = denied;
  } else {
    call->Read(&batch, read.begin());
    const bool named = co_await read;
    if (named) found = frontend.find(batch.session(), batch.incarnation());
  }
  if (found.ok() && batch.ring() != 0) {
    if (Status refusal = (*found)->take_ring(*call, batch.ring()); !refusal.ok()) found = refusal;
  }
  if (!found.ok()) {
    call->stream.Finish(call->conclusion(found.status()), call->step.begin());
    co_await call->step;
    co_return;
  }

  Endpoint& self = **found;
  self.attach(call);
  for (bool open = true; open && self.stream_ == call.get();) {
    if (self.session_ != nullptr) {
      if (Status refusal = self.take(batch); !refusal.ok()) self.session_->close(refusal);
    }
    self.expect_more(call);
    call->Read(&batch, read.begin());
    open = co_await read;
  }
  // Otherwise its client would send that batch again, for ever.
  if (!call->refusal.ok() && self.session_ != nullptr) self.session_->close(call->refusal);
  self.detach(*call);
}

void Endpoint::attach(const std::shared_ptr<StreamCall>& call) {
  if (stream_ != nullptr) {
    stream_->context.TryCancel();
    detach(*stream_);
  }
  stream_ = call.get();
  session_->set_interrupted(false);
  outbox_.rewind();
  outbox_.request_report();
  call->idle.begin();
  write_reports(shared_from_this(), call);
  write_soon();
}

void Endpoint::detach(StreamCall& call) {
  if (stream_ != &call) return;
  stream_ = nullptr;
  if (session_ != nullptr) session_->set_interrupted(true);
  call.idle.complete(true);
}

Status Endpoint::take_ring(StreamCall& call, Id name) {
  if (!offered_ || offered_->first != name) return invalid("ring {} is not on offer", name);
  call.ring.emplace(std::exchange(offered_, {})->second);
  return {};
}

void Endpoint::expect_more(const std::shared_ptr<StreamCall>& call) {
  wire::EventLoop& loop = frontend_.loop;
  if (!call->ring) return loop.expect_more();
  if (std::exchange(call->polled_until, loop.now() + wire::EventLoop::kPollTime)) return;
  call->ring->start_polling();
  loop.keep_polling([self = shared_from_this(), call] {
    const bool goes_on = self->stream_ == call.get() && self->read_ring(*call);
    if (!goes_on) call->polled_until.reset();
    return goes_on;
  });
}

bool Endpoint::read_ring(StreamCall& call) {
  wire::MessageRing& ring = *call.ring;
  if (session_ != nullptr && ring.readable()) {
    const Result<std::optional<std::string_view>> message = ring.receive();
    Status status;
    if (!message.ok()) {
      status = frontend_.worker.error(message.status().code(), message.status().message());
    } else if (const std::optional<std::string_view>& bytes = *message) {
      const grpc::Slice slice(bytes->data(), bytes->size(), grpc::Slice::STATIC_SLICE);
      grpc::ByteBuffer buffer(&slice, 1);
      status = call.parse(buffer, call.batch);
      if (status.ok()) status = take(call.batch);
    }
    if (!status.ok()) session_->close(status);
    call.polled_until = frontend_.loop.now() + wire::EventLoop::kPollTime;
  }
  if (ring.owes_bell() || ring.backlogged()) call.idle.complete(true);
  return session_ != nullptr && (frontend_.loop.now() < call.polled_until || !ring.stop_polling());
}

Status Endpoint::take(v1::Batch& batch) {
  session_->renew();
  outbox_.acknowledge(batch.acknowledged());
  if (batch.ping() || taken_ >= acknowledged_ + kMaxUnacknowledgedBatches) {
    outbox_.request_report();
    write_soon();
  }
  const bool has_work = batch.ops_size() + batch.abstentions_size() + batch.broken_groups_size() +
                            batch.frees_size() + batch.cancels_size() >
                        0;
  if (batch.sequence() == 0 ? !has_work : batch.sequence() <= taken_) return {};
  if (batch.sequence() != taken_ + 1) {
    return frontend_.worker.error(
        ErrorCode::kInvalidArgument,
        fmt::format("expected batch {}, not {}", taken_ + 1, batch.sequence()));
  }

  ++taken_;
  return take_work(batch, *session_, [this](v1::Op& op) { return submit(op); });
}

Status Endpoint::submit(v1::Op& op) {
  OpRequest request = decode(op);
  request.reported = true;
  if (op.reply() != 0) {
    request.extras->on_end = [self = shared_from_this(), reply = op.reply()](Outcome outcome) {
      if (self->session_ == nullptr) return;
      v1::Result result;
      result.set_reply(reply);
      encode(std::move(outcome), result);
      self->outbox_.add_result(std::move(result));
      self->write_soon();
      // One turn can make a great many results.
      self->close_if_overfull();
    };
  }
  return session_->submit(std::move(request));
}

Status Endpoint::hold(std::string_view op, Id id, bool by_ticket,
                      std::function<void(Outcome)> on_end, Duration timeout) {
  OpRequest request{.name = op,
                    .inputs = {&id, 1},
                    .timeout = timeout,
                    .credited = false,
                    .extras = std::make_unique<OpExtras>()};
  request.extras->on_end = std::move(on_end);
  Status status = session_->submit(std::move(request));
  if (Object* const object = session_->objects().find(id); object && by_ticket) {
    object->ticket_spent = true;
  }
  return status;
}

void Endpoint::tell(const v1::DrainState& state) {
  outbox_.add_drain(state);
  write_soon();
}

void Endpoint::close_if_overfull() {
  if (session_ == nullptr || outbox_.held_bytes() <= Limits::kMaxUnacknowledgedBytes) return;
  session_->close(frontend_.worker.error(
      ErrorCode::kLimitExceeded, fmt::format("holds over {} of unacknowledged reports",
                                             format_bytes(Limits::kMaxUnacknowledgedBytes))));
}

void Endpoint::write_soon() {
  if (std::exchange(write_posted_, true)) return;
  frontend_.loop.post([self = shared_from_this()] {
    self->write_posted_ = false;
    self->close_if_overfull();
    if (self->stream_ != nullptr) self->stream_->idle.complete(true);
  });
}

const v1::Report* Endpoint::next_report() {
  v1::Report* const report = outbox_.next();
  if (report != nullptr) report->set_acknowledged(acknowledged_ = taken_);
  return report;
}

const v1::Report* Endpoint::write_ring(const std::shared_ptr<StreamCall>& call) {
  wire::MessageRing& ring = *call->ring;
  while (ring.flush()) {
    const v1::Report* const report = next_report();
    if (report == nullptr) break;
    report->SerializeToString(&call->report);
    ring.send(call->report);
    expect_more(call);
  }
  return ring.take_bell() ? &v1::Report::default_instance() : nullptr;
}

wire::Detached Endpoint::write_reports(std::shared_ptr<Endpoint> self,
                                       std::shared_ptr<StreamCall> call) {
  co_await call->idle;
  for (bool open = true; open && self->stream_ == call.get();) {
    const v1::Report* const message = call->ring ? self->write_ring(call) : self->next_report();
    const bool backlogged = call->ring && call->ring->backlogged();
    if (message != nullptr) {
      call->stream.Write(*message, call->step.begin());
      open = co_await call->step;
      self->expect_more(call);
    } else if (self->session_ == nullptr && !backlogged) {
      break;
    } else {
      call->idle.begin();
      co_await call->idle;
    }
  }
  call->stream.Finish(call->conclusion(self->closed_), call->step.begin());
  co_await call->step;
}

void Endpoint::on_credit(Id chain, std::size_t bytes) {
  if (outbox_.add_credit(chain, bytes)) write_soon();
}

void Endpoint::on_failure(Id chain, std::uint64_t serial, std::uint64_t scope,
                          const Status& error) {
  v1::Failure failure;
  failure.set_chain(chain);
  failure.set_serial(serial);
  failure.set_scope(scope);
  wire::encode(error, *failure.mutable_error());
  outbox_.add_failure(std::move(failure));
  write_soon();
}

void Endpoint::on_closed(const Status& reason) {
  const std::shared_ptr<Endpoint> self = shared_from_this();
  spdlog::info("session {} ended: {}", session_->number(), printable(reason.message()));
  frontend_.endpoints.erase(key_);
  frontend_.numbered.erase(session_->number());
  session_ = nullptr;
  offered_.reset();
  closed_ = reason;

  for (const auto& [transfer, cancel] : transfers_) cancel();
  write_soon();
  farewell_timer_.set(frontend_.loop, frontend_.loop.now() + kFarewell, [this] {
    if (stream_ != nullptr) stream_->context.TryCancel();
  });
}

}  // namespace opchain::daemon
