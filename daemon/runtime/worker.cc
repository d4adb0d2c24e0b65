#include "daemon/runtime/worker.h"

#include "core/system/secrets.h"
#include "core/text.h"
#include "daemon/runtime/ops/session_ops.h"

namespace opchain::daemon {
namespace {

Status not_published(const std::string& name) {
  return failure(ErrorCode::kNotFound, "nothing is published as {}", quote(name));
}

Status check_owner(const std::string& name, const Publication& publication, const Caller& caller) {
  if (caller.manages(publication.owner)) return {};
  return failure(ErrorCode::kPermissionDenied,
                 "{} belongs to the token {}, and only that or an admin may replace or remove it",
                 quote(name), quote(publication.owner));
}

std::size_t limit_for(const Device& device, const WorkerOptions& options) {
  const std::size_t own = device.own_memory_bytes();
  if (own == 0) return options.memory_limit_bytes;
  // The rest is for the driver, the libraries and ops' scratch memory.
  return options.gpu_memory_limit_bytes == 0 ? own / 10 * 9
                                             : std::min(own, options.gpu_memory_limit_bytes);
}

}  // namespace

Worker::Worker(Loop& loop, Peers& peers, Groups& groups, WorkerOptions options)
    : loop_(loop),
      peers_(peers),
      groups_(groups),
      name_(std::move(options.name)),
      incarnation_(random_number()),
      limits_(options.limits),
      session_quota_bytes_(options.session_quota_bytes),
      fusion_(options.fusion),
      custom_ops_(std::move(options.custom_ops)),
      data_(std::move(options.data)),
      on_device_lost_(std::move(options.on_device_lost)) {
  for (std::unique_ptr<Device>& device : options.devices) {
    Place& place = places_.emplace_back();
    place.on_host = place.open = device->own_memory_bytes() == 0;
    place.memory = std::make_unique<Memory>(loop, limits_, limit_for(*device, options),
                                            [this] { memory_queue_.review(); });
    device->watch([&loop, &place, self = std::weak_ptr(self_)](const Status& cause) {
      loop.post([&place, self, cause] {
        if (const auto worker = self.lock()) (*worker)->lose(place, cause);
      });
    });
    place.device = std::move(device);
  }
}

void Worker::lose(Place& place, const Status& cause) {
  place.lost = cause;
  if (on_device_lost_) on_device_lost_(cause);
}

bool Worker::has_lost_a_device() const {
  return std::ranges::any_of(places_, [](const Place& place) { return !place.lost.ok(); });
}

std::optional<Status> Worker::reach_device(Op& op) {
  Place& place = places_[op.device];
  // These two use only the catalogue.
  if (op.type->run == run_lookup || op.type->run == run_remove) return Status();
  if (place.open || !place.lost.ok()) return place.lost;
  op.wait = Wait::kDevice;
  place.waiters.push_back(op);
  if (std::exchange(place.opening, true)) return std::nullopt;

  background_.submit([&loop = loop_, &place, self = std::weak_ptr(self_)] {
    loop.post([&place, self, status = place.device->open()] {
      if (self.expired()) return;
      place.opening = false;
      place.open = status.ok();
      // The next op tries again, as another process may have been using all of its memory.
      for (Waiter& waiter : place.waiters) {
        if (!status.ok()) static_cast<Op&>(waiter).ensure_extras().defect = status;
      }
      wake_all(place.waiters);
    });
  });
  return std::nullopt;
}

Result<Session*> Worker::open_session(SessionOptions options, SessionListener& listener) {
  if (sessions_.size() >= limits_.max_sessions) {
    return error(ErrorCode::kLimitExceeded,
                 fmt::format("already has its limit of {} sessions", limits_.max_sessions));
  }
  std::size_t largest = 0;
  for (const Place& place : places_) largest = std::max(largest, place.memory->limit_bytes());
  options.quota_bytes = std::min({options.quota_bytes, session_quota_bytes_, largest});
  const std::uint64_t number = ++sessions_opened_;
  auto session = std::make_unique<Session>(*this, number, std::move(options), listener);
  return sessions_.emplace(number, std::move(session)).first->second.get();
}

Session* Worker::find_session(std::uint64_t number) const {
  const auto found = sessions_.find(number);
  return found == sessions_.end() || found->second->closed() ? nullptr : found->second.get();
}

void Worker::forget(const Session& session) { sessions_.erase(session.number()); }

Status Worker::publish(const std::string& name, HeldTensor value, const SessionOptions& publisher) {
  if (name.empty() || name.size() > Limits::kMaxNameBytes) {
    return invalid("a name has 1 to {} bytes, not {}", Limits::kMaxNameBytes, name.size());
  }
  // It would stay in the other's quota, where that token could do nothing about it.
  if (value.storage != nullptr &&
      !publisher.caller.manages(value.storage->account().allowance().owner)) {
    return failure(ErrorCode::kPermissionDenied,
                   "the tensor's memory belongs to the token {}; publish a copy, such as `x * 1`",
                   quote(value.storage->account().allowance().owner));
  }
  std::string owner = publisher.caller.name;
  if (const auto old = catalog_.find(name); old != catalog_.end()) {
    OPCHAIN_RETURN_IF_FAILED(check_owner(name, old->second, publisher.caller));
    owner = old->second.owner;
  } else if (catalog_.size() >= limits_.max_published) {
    return failure(ErrorCode::kLimitExceeded, "a worker has at most {} published objects",
                   limits_.max_published);
  }
  catalog_.insert_or_assign(
      name, Publication{std::move(value), publisher.client, loop_.now(), std::move(owner)});
  return {};
}

Result<const Publication*> Worker::lookup(const std::string& name) const {
  const auto found = catalog_.find(name);
  if (found == catalog_.end()) return not_published(name);
  return &found->second;
}

Status Worker::unpublish(const std::string& name, const Caller& caller) {
  const auto found = catalog_.find(name);
  if (found == catalog_.end()) return not_published(name);
  OPCHAIN_RETURN_IF_FAILED(check_owner(name, found->second, caller));
  catalog_.erase(found);
  return {};
}

void Worker::set_quotas(const Quotas& quotas) {
  for (Place& place : places_) place.memory->set_quotas(quotas);
}

std::int64_t Worker::add_heat(std::size_t signature, std::int64_t work) {
  if (heat_.size() == Limits::kMaxWatchedRuns) heat_.clear();
  std::int64_t& heat = heat_[signature];
  return heat = std::min(heat + work, INT64_MAX / 2);
}

Status Worker::error(ErrorCode code, std::string_view predicate) {
  return Status(ErrorDetails{code, fmt::format("worker {} {}", name_, predicate), "", name_,
                             next_failure_id()});
}

}  // namespace opchain::daemon
