// One worker, asked again and again, and the rates that follow from its answers.
#pragma once

#include <future>
#include <optional>

#include "client/ctl/admin_client.h"
#include "core/status.h"

namespace opchain::ctl {

// A worker that is slow to answer keeps its question while the others get new ones.
class Watch {
 public:
  struct Sample {
    v1::WorkerStatus status;
    v1::ListSessionsResponse sessions;
  };

  // The destructor waits for the open question.
  explicit Watch(const AdminClient& worker) : worker_(worker) {}

  // Does nothing while a question is open.
  void ask();
  // Waits for the answer until the question is `patience` old, or else until the call ends.
  void collect(std::optional<std::chrono::milliseconds> patience);

  const std::string& address() const { return worker_.address(); }
  // Null if the last question has failed, or is still open.
  const Sample* sample() const { return latest_ && !answer_.valid() ? &*latest_ : nullptr; }
  // Why the last question that has ended did so without an answer.
  const Status& error() const { return error_; }

  // For each second between the last two answers, by the worker's own clock. Nothing unless both
  // came from one run of the worker.
  std::optional<double> rate(std::uint64_t (v1::WorkerStatus::*counter)() const) const;
  std::optional<double> op_rate(const v1::SessionInfo& session) const;

 private:
  std::optional<double> seconds() const;

  const AdminClient& worker_;
  std::future<Sample> answer_;
  std::chrono::steady_clock::time_point asked_;
  std::optional<Sample> earlier_;
  std::optional<Sample> latest_;
  Status error_;
};

}  // namespace opchain::ctl
