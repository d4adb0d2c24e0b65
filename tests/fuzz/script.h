// What a client sends in one session.
#pragma once

#include "opchain/v1/worker.pb.h"
#include "tests/fuzz/calls.h"

namespace opchain::fuzz {

class Script final : public Calls {
 public:
  using Calls::Calls;

  std::vector<v1::Batch>& batches() { return batches_; }
  v1::Batch& batch() { return batches_.back(); }
  // The batch must have one.
  v1::Op& last_op() { return *batch().mutable_ops()->rbegin(); }

  // The batch that ends gets a ping if the client is to wait for its ops.
  void end_batch(bool waits);
  // Later ops go on one of a few chains, each with a scope of its own.
  void switch_chain();
  // An op whose output is no tensor.
  Value add_handle(std::string_view name, const Attributes& attributes = {});
  // All its data follows, unless `bytes` is less.
  Value upload(const TensorSpec& spec, std::size_t bytes = SIZE_MAX);
  // The last op frees one of its inputs, if it has any.
  void release();
  // Frees, cancels, reorders or damages something.
  void disturb();

 private:
  std::uint64_t write(std::string_view name, const Ids& inputs, const Attributes& attributes,
                      std::size_t outputs) override;
  bool risks_fault() override { return choices().flip(); }

  void forget(std::uint64_t id);

  std::vector<v1::Batch> batches_{1};
  std::uint64_t last_id_ = 0;
  // The id that continues each chain.
  std::array<std::uint64_t, 3> tails_ = {};
  std::size_t chain_ = 0;
};

// graphs.cc: defines a graph, which may be damaged, and calls it. Returns the last call's results.
Values define_and_call(Script& script);

}  // namespace opchain::fuzz
