#include "daemon/runtime/worker.h"

#include "core/system/secrets.h"
#include "core/text.h"

namespace opchain::daemon {
namespace {

Status not_published(const std::string& name) {
  return failure(ErrorCode::kNotFound, "nothing is published as {}", quote(name));
}

}  // namespace

Worker::Worker(Loop& loop, Peers& peers, Groups& groups, WorkerOptions options)
    : loop_(loop),
      peers_(peers),
      groups_(groups),
      name_(std::move(options.name)),
      incarnation_(random_number()),
      limits_(options.limits),
      session_quota_bytes_(std::min(options.session_quota_bytes, options.memory_limit_bytes)),
      fusion_(options.fusion),
      custom_ops_(std::move(options.custom_ops)),
      data_(std::move(options.data)) {
  for (std::unique_ptr<Device>& device : options.devices) {
    auto memory = std::make_unique<Memory>(loop, limits_, options.memory_limit_bytes,
                                           [this] { memory_queue_.review(); });
    places_.push_back({std::move(device), std::move(memory)});
  }
}

Result<Session*> Worker::open_session(SessionOptions options, SessionListener& listener) {
  if (sessions_.size() >= limits_.max_sessions) {
    return error(ErrorCode::kLimitExceeded,
                 fmt::format("already has its limit of {} sessions", limits_.max_sessions));
  }
  options.quota_bytes = std::min(options.quota_bytes, session_quota_bytes_);
  const std::uint64_t number = ++sessions_opened_;
  auto session = std::make_unique<Session>(*this, number, std::move(options), listener);
  return sessions_.emplace(number, std::move(session)).first->second.get();
}

Session* Worker::find_session(std::uint64_t number) const {
  const auto found = sessions_.find(number);
  return found == sessions_.end() || found->second->closed() ? nullptr : found->second.get();
}

void Worker::forget(const Session& session) { sessions_.erase(session.number()); }

Status Worker::publish(const std::string& name, Publication publication) {
  if (name.empty() || name.size() > Limits::kMaxNameBytes) {
    return invalid("a name has 1 to {} bytes, not {}", Limits::kMaxNameBytes, name.size());
  }
  if (catalog_.size() >= limits_.max_published && !catalog_.contains(name)) {
    return failure(ErrorCode::kLimitExceeded, "a worker has at most {} published objects",
                   limits_.max_published);
  }
  catalog_.insert_or_assign(name, std::move(publication));
  return {};
}

Result<const Publication*> Worker::lookup(const std::string& name) const {
  const auto found = catalog_.find(name);
  if (found == catalog_.end()) return not_published(name);
  return &found->second;
}

Status Worker::unpublish(const std::string& name) {
  return catalog_.erase(name) == 0 ? not_published(name) : Status();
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
