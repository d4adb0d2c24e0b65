// Between the wire's messages and the runtime's types.
#pragma once

#include <absl/functional/function_ref.h>

#include "daemon/runtime/worker.h"
#include "opchain/v1/worker.pb.h"
#include "proto/task.h"

namespace opchain::daemon {

class Carrier;

// The request refers to `op`, and takes its data.
OpRequest decode(v1::Op& op);

// Gives `session` the work of a batch, in the protocol's order. Each op goes by way of `submit`.
Status take_work(v1::Batch& batch, Session& session, absl::FunctionRef<Status(v1::Op&)> submit);

void encode(Outcome outcome, v1::Result& out);
void encode(const ClientInfo& client, v1::ClientInfo& out);
void encode(const Worker::Place& place, v1::DeviceInfo& out);
void encode(const CustomOps& ops, google::protobuf::RepeatedPtrField<v1::CustomOpInfo>& out);

struct ElementRange {
  std::int64_t first;
  std::int64_t end;
};
// From FetchRequest's.
Result<ElementRange> element_range(const TensorSpec& spec, std::uint64_t offset,
                                   std::uint64_t length);

// Cuts a tensor into the messages of a Fetch. There is always at least one.
class Chunker {
 public:
  // The range is FetchRequest's. `abandoned` ends a wait for the tensor's device.
  Chunker(Loop& loop, Carrier& carrier, const std::atomic<bool>& abandoned,
          Result<HeldTensor> tensor, std::uint64_t offset = 0, std::uint64_t length = 0);

  // Null after the last. The message is valid until the next call. An error is the last.
  wire::Async<const v1::Chunk*> next();
  // Lets go of the tensor. There are no more chunks.
  void abandon() { tensor_ = failure(ErrorCode::kCancelled, "its session has ended"); }

 private:
  Loop& loop_;
  Carrier& carrier_;
  const std::atomic<bool>& abandoned_;
  Result<HeldTensor> tensor_;
  std::int64_t position_ = 0;
  std::int64_t end_ = 0;
  bool begun_ = false;
  v1::Chunk chunk_;
};

}  // namespace opchain::daemon
