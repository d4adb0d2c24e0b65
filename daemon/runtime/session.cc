// A session's life: its lease, its timeouts and its end.
#include "daemon/runtime/session.h"

#include "daemon/runtime/worker.h"

namespace opchain::daemon {

Session::Session(Worker& worker, std::uint64_t number, SessionOptions options,
                 SessionListener& listener)
    : worker_(worker),
      number_(number),
      options_(std::move(options)),
      listener_(&listener),
      ready_([this] { worker_.loop().post([this] { take_turn(); }); }),
      chains_(worker.loop(), objects_),
      opened_(worker.loop().now()),
      heard_(opened_),
      last_op_(opened_) {
  for (const Worker::Place& place : worker.places()) {
    accounts_.emplace_back(new Account(*place.memory, place.device->make_heap(options_.sharing),
                                       options_.quota_bytes, options_.caller.name));
  }
  watch_lease();
}

std::size_t Session::used_bytes() const {
  std::size_t bytes = 0;
  for (const Ref<Account>& account : accounts_) bytes += account->used_bytes();
  return bytes;
}

Status Session::free(Id id) {
  if (id == 0 || chains_.close(id)) return {};
  if (objects_.size() >= worker_.limits().max_objects && objects_.undefined(id)) {
    return failure(ErrorCode::kLimitExceeded, "a session has at most {} objects",
                   worker_.limits().max_objects);
  }
  objects_.free(id, heard_);
  watch_placeholders();
  // Even if no bytes came back, an op may have been waiting to see whether this export's would.
  worker_.memory_queue().review();
  return {};
}

void Session::cancel(std::uint64_t scope) {
  for (Chain& chain : chains_.all()) {
    if (chain.scope == scope) chains_.stop(chain, failure(ErrorCode::kCancelled, "cancelled"));
  }
}

void Session::abstain(Id group, std::uint64_t sequence, bool cancelled) {
  const Object* const object = objects_.find(group);
  if (object == nullptr || object->group == nullptr || !object->group->begin_turn(sequence).ok())
    return;
  const Status why = cancelled ? worker_.error(ErrorCode::kCancelled,
                                               "got no op for it, as the call was broken off")
                               : Status();
  object->group->end_turn({sequence}, why, true);
}

void Session::abandon(Id group) {
  const Object* const object = objects_.find(group);
  if (object == nullptr || object->group == nullptr) return;
  object->group->abandon(worker_.error(
      ErrorCode::kCancelled, "was in a call with sends or recvs that only some ranks got"));
}

std::uint64_t Session::begin_hold() { return *holds_.insert(worker_.tick()).first; }

void Session::end_hold(std::uint64_t since) {
  holds_.erase(since);
  worker_.memory_queue().review();
}

std::optional<std::uint64_t> Session::oldest_transfer() const {
  const std::optional<std::uint64_t> exported = objects_.oldest_export();
  if (holds_.empty()) return exported;
  return std::min(*holds_.begin(), exported.value_or(UINT64_MAX));
}

void Session::renew() { heard_ = worker_.loop().now(); }

void Session::set_interrupted(bool interrupted) {
  if (std::exchange(interrupted_, interrupted)) resumed_ = worker_.loop().now();
}

void Session::watch_lease() {
  lease_timer_.set(worker_.loop(), lease_end(), [this] {
    if (worker_.loop().now() < lease_end()) return watch_lease();
    close(worker_.error(ErrorCode::kSessionClosed,
                        fmt::format("closed session {}, whose lease ran out", number_)));
  });
}

void Session::watch_placeholders() {
  if ((!objects_.has_placeholders() && !chains_.has_fragments()) || placeholder_timer_.pending()) {
    return;
  }
  // A periodic sweep, so that the usual placeholder, which is soon defined, costs no timer.
  const Duration timeout = worker_.limits().placeholder_timeout;
  placeholder_timer_.set(worker_.loop(), worker_.loop().now() + timeout / 8, [this, timeout] {
    const Time overdue = worker_.loop().now() - timeout;
    if (!interrupted_ && resumed_ < overdue) {
      objects_.expire_placeholders(overdue);
      chains_.expire_fragments(overdue);
    }
    watch_placeholders();
  });
}

void Session::close(const Status& reason) {
  if (closed()) return;
  lease_timer_.cancel();
  placeholder_timer_.cancel();
  for (Chain& chain : chains_.all()) chains_.stop(chain, reason);
  objects_.clear();
  ready_.request_turn();
  std::exchange(listener_, nullptr)->on_closed(reason);
}

}  // namespace opchain::daemon
