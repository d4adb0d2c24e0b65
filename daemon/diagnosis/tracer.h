// The traces that a worker is taking. It observes the worker's ops only while there are any.
#pragma once

#include <map>

#include "daemon/diagnosis/recording.h"

namespace opchain::daemon {

// It belongs to the loop's thread.
class Tracer final : private Observer {
 public:
  explicit Tracer(Worker& worker) : worker_(worker) {}
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() { worker_.set_observer(nullptr); }

  Status start(const v1::StartTraceRequest& request, v1::StartTraceResponse& out);
  Status read(const v1::ReadTraceRequest& request, v1::ReadTraceResponse& out);

 private:
  struct Trace {
    Trace(Worker& worker, std::string job, Duration lease)
        : recording(worker, std::move(job)), lease(lease) {}

    Recording recording;
    Duration lease;
    Timer timer;
  };

  void renew(std::uint64_t id, Trace& trace);
  void forget(std::uint64_t id);

  void runs(const Op& op) override;
  void waits(const Op& op) override;
  void has_exchanged(const Op& op, const Exchange& exchange) override;
  void ends(const Op& op, const Status& status) override;

  Worker& worker_;
  std::map<std::uint64_t, Trace> traces_;
};

}  // namespace opchain::daemon
