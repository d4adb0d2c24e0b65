// The worker's end of a session's stream. It outlasts any one connection, which is what lets a
// client resume.
#pragma once

#include "daemon/server/call.h"
#include "daemon/server/outbox.h"
#include "proto/message_ring.h"

namespace opchain::daemon {

struct StreamCall : DuplexCall<v1::Batch, v1::Report> {
  using DuplexCall::DuplexCall;

  // Pending while the call has nothing to write.
  wire::Step idle;

  // If its messages go through shared memory.
  std::optional<wire::MessageRing> ring;
  // Set while the loop polls that.
  std::optional<Time> polled_until;
  // Reused, so that a message allocates nothing.
  v1::Batch batch;
  std::string report;
};

class Endpoint final : public SessionListener, public std::enable_shared_from_this<Endpoint> {
 public:
  // Opens a session and enters it in the frontend.
  static Result<std::shared_ptr<Endpoint>> open(Frontend& frontend, SessionOptions options);
  // Runs a call of Worker.Stream.
  static wire::Detached serve(std::shared_ptr<StreamCall> call);

  explicit Endpoint(Frontend& frontend);

  const std::string& key() const { return key_; }
  // Null once closed.
  Session* session() const { return session_; }
  bool connected() const { return stream_ != nullptr; }
  bool shares_memory() const { return connected() && stream_->ring.has_value(); }
  void tell(const v1::DrainState& state);

  // Submits an op on one object for a transfer's sake. `on_end` is called unless it is refused.
  Status hold(std::string_view op, Id id, bool by_ticket, std::function<void(Outcome)> on_end,
              Duration timeout = {});
  // The ids of the BulkRequest.admissions that have been spent.
  IdSet& admissions() { return admissions_; }

  // For the stream whose greeting names them.
  void offer(Id name, wire::Rings rings) { offered_.emplace(name, std::move(rings)); }

  // Marks one of the session's tensors as on its way. `cancel` is called if the session ends first.
  class Transfer {
   public:
    Transfer(Endpoint& endpoint, std::function<void()> cancel) : endpoint_(endpoint) {
      endpoint_.transfers_[this] = std::move(cancel);
    }
    Transfer(const Transfer&) = delete;
    Transfer& operator=(const Transfer&) = delete;
    ~Transfer() { endpoint_.transfers_.erase(this); }

   private:
    Endpoint& endpoint_;
  };
  bool has_transfers() const { return !transfers_.empty(); }

 private:
  void attach(const std::shared_ptr<StreamCall>& call);
  void detach(StreamCall& call);
  Status take_ring(StreamCall& call, Id name);
  // More is likely within microseconds.
  void expect_more(const std::shared_ptr<StreamCall>& call);
  // Whether to go on polling.
  bool read_ring(StreamCall& call);
  Status take(v1::Batch& batch);
  Status submit(v1::Op& op);
  // Null if there is no news. It lasts until the next call.
  const v1::Report* next_report();
  // Sends the reports that fit. Returns the bell for gRPC to carry, if one is owed.
  const v1::Report* write_ring(const std::shared_ptr<StreamCall>& call);
  static wire::Detached write_reports(std::shared_ptr<Endpoint> self,
                                      std::shared_ptr<StreamCall> call);
  // After the current turn, so that one report has all its news.
  void write_soon();
  void close_if_overfull();

  void on_credit(Id chain, std::size_t bytes) override;
  void on_failure(Id chain, std::uint64_t serial, std::uint64_t scope,
                  const Status& error) override;
  void on_closed(const Status& reason) override;

  Frontend& frontend_;
  const std::string key_;
  Session* session_ = nullptr;
  Status closed_;

  StreamCall* stream_ = nullptr;
  std::optional<std::pair<Id, wire::Rings>> offered_;
  std::uint64_t taken_ = 0;
  std::uint64_t acknowledged_ = 0;
  Outbox outbox_;
  bool write_posted_ = false;
  Timer farewell_timer_;
  absl::flat_hash_map<const Transfer*, std::function<void()>> transfers_;
  IdSet admissions_{Limits::kMaxIdIntervals};
};

}  // namespace opchain::daemon
