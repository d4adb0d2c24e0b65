// A Link on the I/O thread: its stream, its heartbeat and its end.
#include <grpcpp/generic/generic_stub.h>

#include "client/src/link.h"
#include "core/text.h"
#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"
#include "proto/convert.h"
#include "proto/refusal.h"

namespace opchain::detail {
namespace {

using namespace std::chrono_literals;

// Beats are counted instead of time, so a client that was itself suspended doesn't blame a worker.
constexpr int kBeatsPerLease = 4;
constexpr auto kCloseTimeout = 1s;

Answer decode(v1::Result& result) {
  if (result.has_error()) return {wire::decode(result.error())};
  Answer answer{.status = {}, .data = std::move(*result.mutable_data())};
  for (const v1::TensorSpec& spec : result.specs()) {
    const Result<TensorSpec> decoded = wire::decode(spec);
    if (!decoded.ok()) return {decoded.status()};
    answer.specs.push_back(decoded->info(spec.name()));
  }
  return answer;
}

}  // namespace

void Link::start() {
  context_->links.add(shared_from_this());
  loop_.post([self = shared_from_this()] {
    self->keep_connected();
    self->beat();
  });
}

wire::Detached Link::keep_connected() {
  const std::shared_ptr<Link> alive = shared_from_this();
  v1::Batch greeting;
  greeting.set_session(session_.session());
  greeting.set_incarnation(session_.incarnation());
  v1::Report report;
  wire::Step step;
  Timer timer;

  for (auto retry = kFirstRetry; ended().ok(); retry = std::min(2 * retry, kSlowestRetry)) {
    const std::optional<RingOffer> offer = co_await offer_ring();
    if (!ended().ok()) break;
    greeting.set_ring(offer ? offer->name : 0);
    grpc::ClientContext call;
    wire::authorize(call, route_.token);
    calls_.insert(&call);
    const std::unique_ptr<Stream> stream =
        grpc::TemplatedGenericStub<grpc::ByteBuffer, v1::Report>(connection_->channel())
            .PrepareCall(&call, "/opchain.v1.Worker/Stream", loop_.queue());
    stream->StartCall(step.begin());
    bool open = co_await step;
    if (open) {
      const std::lock_guard lock(mutex_);
      stream_ = stream.get();
      batcher_.restart(greeting);
      write();
      if (offer) ring_ = offer->ring;
      write();
    }
    while (open) {
      if (offer) read_ring(*offer->ring);
      stream->Read(&report, step.begin());
      open = co_await step;
      if (open) take(report);
      if (open) retry = kFirstRetry;
    }
    if (offer) read_ring(*offer->ring);
    {
      const std::lock_guard lock(mutex_);
      stream_ = nullptr;
      ring_ = nullptr;
      if (writing_) last_write_.begin();
    }
    co_await last_write_;
    grpc::Status ending;
    stream->Finish(&ending, step.begin());
    co_await step;
    calls_.erase(&call);

    const Status why = wire::call_status(ending, call, address_);
    // A message that was too long for one end, or for a proxy, would be so again.
    if (is_verdict(why) || ending.error_code() == grpc::RESOURCE_EXHAUSTED) end(identified(why));
    if (route_.exited && route_.exited()) end(lost("its process has ended"));
    if (retry == kSlowestRetry && ending.error_code() == grpc::UNAVAILABLE) end_if_refused();
    co_await pause(step, timer, retry);
    // The old channel may have a dead connection, and would back off for seconds.
    if (ended().ok()) connection_.emplace(route_.address, route_.tls);
  }
  connection_.reset();
  const std::lock_guard lock(mutex_);
  connecting_ = false;
  changed_.notify_all();
}

// Or else a certificate that is no longer accepted would pass for a silent worker until the lease
// ran out. It runs beside the attempts to reconnect, and holds none of them up.
wire::Detached Link::end_if_refused() {
  const std::shared_ptr<Link> alive = shared_from_this();
  if (probing_ || !begin_transfer(false).ok()) co_return;
  probing_ = true;
  co_await wire::GoTo(reactor_);
  const Status refusal =
      co_await wire::find_refusal(reactor_, route_.address, route_.tls, kCloseTimeout);
  co_await wire::GoTo(loop_);
  probing_ = false;
  if (!refusal.ok()) end(identified(refusal));
  end_transfer();
}

wire::Step& Link::pause(wire::Step& step, Timer& timer, Duration time) {
  if (!ended().ok()) return step;
  step.begin();
  pauses_.insert(&step);
  timer.set(loop_, loop_.now() + time, [this, &step] {
    if (pauses_.erase(&step) != 0) step.complete(true);
  });
  return step;
}

void Link::take(v1::Report& report) {
  silent_beats_ = 0;
  absl::InlinedVector<std::pair<Reply, v1::Result*>, 1> answers;
  {
    const std::lock_guard lock(mutex_);
    if (!ended_.ok()) return;
    const bool is_new = report.sequence() > batcher_.received();
    batcher_.receive(report);
    write();
    if (!is_new) return;
    for (const v1::Credit& credit : report.credits()) lanes_.refund(credit);
    for (const v1::Failure& failure : report.failures()) {
      context_->failures.report(wire::decode(failure.error()), failure.scope());
      lanes_.note(failure, context_->failures);
    }
    for (v1::Result& result : *report.mutable_results()) {
      if (auto node = replies_.extract(result.reply())) {
        answers.emplace_back(std::move(node.mapped()), &result);
      }
    }
  }
  if (report.has_drain()) take_notice(report.drain());
  if (report.credits_size() > 0) changed_.notify_all();
  for (auto& [reply, result] : answers) std::exchange(reply, nullptr)(decode(*result));
}

void Link::take_notice(const v1::DrainState& state) {
  constexpr std::uint64_t kLongestMs = std::chrono::milliseconds(std::chrono::years(100)).count();
  std::optional<DrainNotice> notice;
  std::string news = "is no longer being drained";
  if (state.draining()) {
    notice.emplace();
    news = "is being drained, and waits for this job to leave it";
  }
  if (notice && state.has_left_ms()) {
    const std::chrono::milliseconds left(std::min(state.left_ms(), kLongestMs));
    notice->deadline = Time::clock::now() + left;
    news = fmt::format("is being drained, and will end this job's session in {}",
                       format_duration(std::chrono::ceil<std::chrono::seconds>(left)));
  }
  // A job that never asks is at least told here. It comes first, as one that asks may exit at once.
  std::fputs(fmt::format("opchain: worker {} {}\n", printable(session_.worker()), news).c_str(),
             stderr);
  const std::lock_guard lock(mutex_);
  drain_notice_ = notice;
}

void Link::complete(bool ok) {
  {
    const std::lock_guard lock(mutex_);
    writing_ = false;
    if (!ok) stream_ = nullptr;
    write();
    if (!replies_.empty() && attendants_ == 0) loop_.expect_more();
  }
  last_write_.complete(true);
}

void Link::beat() {
  const std::chrono::milliseconds lease(session_.terms().lease_ms());
  heartbeat_.set(loop_, loop_.now() + lease / kBeatsPerLease, [this, lease] {
    if (++silent_beats_ > kBeatsPerLease) {
      return end(lost(fmt::format("it has not answered within the lease of {} ms", lease.count())));
    }
    // A connection can die without a word, and a new one may get through.
    if (silent_beats_ >= kBeatsPerLease - 1) cancel_calls();
    beat();
    context_->host_memory->trim();
    const std::lock_guard lock(mutex_);
    batcher_.ping();
    write();
  });
}

void Link::cancel_calls() {
  for (grpc::ClientContext* const call : calls_) call->TryCancel();
  if (connection_) connection_->sever();
  sever_bulk();
}

Status Link::lost(std::string_view how) const {
  return identified(Status(ErrorDetails{
      ErrorCode::kWorkerLost, fmt::format("worker {} is lost: {}", session_.worker(), how), "",
      session_.worker()}));
}

void Link::end(const Status& reason) {
  absl::flat_hash_map<std::uint64_t, Reply> replies;
  {
    const std::lock_guard lock(mutex_);
    if (!ended_.ok()) return;
    // An id is what makes it news: the client's own close() has none.
    if (reason.details().id != 0) context_->failures.report(reason, 0);
    ended_ = reason;
    batcher_.clear();
    replies.swap(replies_);
  }
  changed_.notify_all();
  heartbeat_.cancel();
  cancel_calls();
  for (wire::Step* const step : std::exchange(pauses_, {})) step->complete(true);
  for (const auto& [number, reply] : replies) reply({reason});
}

void Link::stop(const Status& reason) {
  loop_.post([self = shared_from_this(), reason] { self->end(reason); });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !connecting_ && transfers_under_way_ == 0; });
}

void Link::supersede(const Link& successor) {
  if (successor.session_.incarnation() == session_.incarnation()) return close();
  ErrorDetails details{
      ErrorCode::kWorkerRestarted,
      fmt::format("worker {} has restarted, and its objects are gone", session_.worker()), "",
      session_.worker()};
  stop(identified(Status(details)));
  // It is still the same loss, so it isn't reported again.
  const std::lock_guard lock(mutex_);
  details.id = ended_.details().id;
  ended_ = Status(details);
}

void Link::close() {
  const bool was_alive = ended().ok();
  stop(failure(ErrorCode::kSessionClosed, "the session on worker {} has been closed",
               session_.worker()));
  if (!was_alive) return;

  // If this doesn't get through, the lease does the same.
  const wire::Connection connection(route_.address, route_.tls);
  grpc::ClientContext call;
  wire::authorize(call, route_.token);
  call.set_deadline(std::chrono::system_clock::now() + kCloseTimeout);
  v1::SessionRequest request;
  request.set_session(session_.session());
  v1::Empty response;
  v1::Worker::Stub(connection.channel()).CloseSession(&call, request, &response);
}

}  // namespace opchain::detail
