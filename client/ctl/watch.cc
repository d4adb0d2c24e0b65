#include "client/ctl/watch.h"

#include <algorithm>

namespace opchain::ctl {

void Watch::ask() {
  if (answer_.valid()) return;
  asked_ = std::chrono::steady_clock::now();
  answer_ = std::async(std::launch::async, [&worker = worker_] {
    Sample sample;
    sample.status = worker.status();
    sample.sessions = worker.list_sessions();
    return sample;
  });
}

void Watch::collect(std::optional<std::chrono::milliseconds> patience) {
  if (patience && answer_.wait_until(asked_ + *patience) != std::future_status::ready) return;
  earlier_ = std::exchange(latest_, std::nullopt);
  try {
    latest_ = answer_.get();
    error_ = {};
  } catch (const Error& error) {
    error_ = Status(error);
  }
}

std::optional<double> Watch::seconds() const {
  if (sample() == nullptr || !earlier_) return std::nullopt;
  const v1::WorkerStatus& from = earlier_->status;
  const v1::WorkerStatus& to = latest_->status;
  if (from.incarnation() != to.incarnation() || from.uptime_ms() == to.uptime_ms()) {
    return std::nullopt;
  }
  return static_cast<double>(to.uptime_ms() - from.uptime_ms()) / 1000;
}

std::optional<double> Watch::rate(std::uint64_t (v1::WorkerStatus::*counter)() const) const {
  const std::optional<double> span = seconds();
  if (!span) return std::nullopt;
  return static_cast<double>((latest_->status.*counter)() - (earlier_->status.*counter)()) / *span;
}

std::optional<double> Watch::op_rate(const v1::SessionInfo& session) const {
  const std::optional<double> span = seconds();
  if (!span) return std::nullopt;
  const auto& before = earlier_->sessions.sessions();
  const auto same = std::ranges::find(before, session.number(), &v1::SessionInfo::number);
  const std::uint64_t ended_before = same == before.end() ? 0 : same->ended_ops();
  return static_cast<double>(session.ended_ops() - ended_before) / *span;
}

}  // namespace opchain::ctl
