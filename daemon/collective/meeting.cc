#include "daemon/collective/meeting.h"

#include "core/text.h"
#include "daemon/collective/member.h"

namespace opchain::daemon {

Meeting::Meeting(Member& member, Matcher& matcher, Contribution contribution, Waiter& waiter)
    : own(std::move(contribution)),
      member_(member),
      matcher_(matcher),
      waiter_(waiter),
      started_(member.loop().now()),
      engine_(&member.builtin()) {
  member_.note_begun();
  const std::chrono::microseconds timeout = member_.plan().timeout;
  if (timeout.count() == 0) return;
  deadline_.set(member_.loop(), started_ + timeout, [this, timeout] {
    end(failure(ErrorCode::kDeadlineExceeded, "{} within {}",
                agreed() ? "all ranks joined, but it did not finish" : matcher_.awaited_by(*this),
                format_duration(std::chrono::ceil<std::chrono::milliseconds>(timeout))));
  });
}

Exchange::Progress Meeting::progress() const { return {member_, own, started_, agreed_, ended_}; }

void Meeting::fail(const Status& error) {
  if (outcome_) return;
  given_up_ = true;
  end(error);
}

void Meeting::make_offer(Offer offer) {
  offer_ = std::move(offer);
  waiter_.wake();
}

void Meeting::receive_into(HeldBytes output) {
  if (outcome_) return;
  own.outputs[0] = std::move(output);
  matcher_.placed(*this);
}

void Meeting::prepare(Engine& engine) {
  engine_ = &engine;
  const auto done = [this](const Status& status) {
    if (status.ok() || !member_.is_failing()) end(status);
  };
  run_ = engine.prepare({own.key, own.call, own.inputs, own.outputs, done});
}

void Meeting::agree() {
  agreed_ = member_.loop().now();
  waiter_.wake();
  if (run_ != nullptr) run_->start();
}

Status Meeting::as_own(const Status& cause) const {
  if (cause.ok() || cause.details().id != 0) return cause;
  const std::string& worker = member_.worker(member_.rank());
  const std::string& at_fault = cause.details().worker;
  return Status(ErrorDetails{
      .code = cause.code(),
      .message = fmt::format("{} on worker {}: {}", to_string(own.call), worker, cause.message()),
      .op = std::string(to_string(own.call.kind)),
      .worker = at_fault.empty() ? worker : at_fault,
      .id = member_.failure_id(own.key),
      .cause = cause.details().cause,
      .origin = own.origin});
}

// The run stays until this goes, since it may be the caller.
void Meeting::end(const Status& status) {
  if (outcome_) return;
  outcome_ = as_own(status);
  deadline_.cancel();
  const Time now = run_ == nullptr && agreed_ ? *agreed_ : member_.loop().now();
  ended_ = now;
  member_.note_ended({own.call.kind, engine_->name(),
                      std::max(total_bytes(own.inputs), total_bytes(own.outputs)),
                      agreed_.value_or(now) - started_, now - agreed_.value_or(now), !status.ok()});
  matcher_.dismiss(*this);
  waiter_.wake();
}

}  // namespace opchain::daemon
