// The worker's end of a session's stream. It outlasts any one connection, which is what lets a
// client resume.
#pragma once

#include "daemon/server/call.h"
#include "daemon/server/outbox.h"

namespace opchain::daemon {

class Chunker;

struct StreamCall : Rpc {
  using Rpc::Rpc;

  template <class Service, class Method>
  void expect(Service& service, Method method) {
    (service.*method)(&context, &stream, frontend.queue, frontend.queue, step.begin());
  }

  grpc::ServerAsyncReaderWriter<v1::Report, v1::Batch> stream{&context};
  // Pending while the call has nothing to write.
  wire::Step idle;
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

  // The calls that are sending the session's tensors. They end when it does.
  absl::flat_hash_map<grpc::ServerContext*, Chunker*>& fetches() { return fetches_; }

 private:
  void attach(const std::shared_ptr<StreamCall>& call);
  void detach(StreamCall& call);
  Status take(v1::Batch& batch);
  Status submit(v1::Op& op);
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
  std::uint64_t taken_ = 0;
  std::uint64_t acknowledged_ = 0;
  Outbox outbox_;
  bool write_posted_ = false;
  Timer farewell_timer_;
  absl::flat_hash_map<grpc::ServerContext*, Chunker*> fetches_;
};

}  // namespace opchain::daemon
