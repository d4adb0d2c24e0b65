// One trace on one worker: the events that its reader has yet to take.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <deque>

#include "daemon/runtime/worker.h"
#include "opchain/v1/diagnosis.pb.h"

namespace opchain::daemon {

class Recording final : public Observer {
 public:
  // Ops that are under way count from now.
  Recording(Worker& worker, std::string job);

  void runs(const Op& op) override;
  void waits(const Op& op) override;
  void has_exchanged(const Op& op, const Exchange& exchange) override;
  void ends(const Op& op, const Status& status) override;

  // Ops that are still under way count until now.
  void stop();
  bool stopped() const { return stopped_; }
  void read(v1::ReadTraceResponse& out);

 private:
  struct Pause {
    Wait reason;
    Time begin;
    Time end;
  };
  // An op's event, until the op ends.
  struct Open {
    std::string name;
    v1::TraceEvent event;
    std::vector<Pause> pauses;
    // Whether the last of those goes on.
    bool paused = false;
  };
  struct Batch {
    v1::TraceBatch message;
    absl::flat_hash_map<std::string, std::uint32_t> texts;
    std::size_t bytes = 0;
  };

  bool follows(const Op& op) const;
  // Whether there is room for one more event or pause. If not, it counts as dropped.
  bool take_room();
  Open* open(const Op& op);
  void close(const Op& op, Open& open, const Status& status);
  void collect_compilations();

  // Starts a new batch if that is due. The texts of the event must be looked up afterwards.
  v1::TraceEvent& add_event(v1::TraceEvent::Kind kind);
  void attribute(v1::TraceEvent& event, const Op& op, const Status& status);
  std::uint32_t text(std::string_view value);
  std::uint64_t offset(Time time) const;

  Worker& worker_;
  const std::string job_;
  const Time start_;
  bool stopped_ = false;

  absl::flat_hash_map<const Op*, Open> open_;
  // By device: the end of the last compilation that has been taken.
  std::vector<Time> compiled_;
  absl::flat_hash_set<std::uint64_t> introduced_sessions_;
  std::deque<Batch> batches_;
  std::size_t room_ = Limits::kMaxTraceEvents;
  std::uint64_t dropped_ = 0;
};

}  // namespace opchain::daemon
