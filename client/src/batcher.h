// A session's Batches, from their first op until the worker acknowledges them.
#pragma once

#include <grpcpp/support/slice.h>

#include <deque>
#include <optional>

#include "core/limits.h"
#include "opchain/v1/worker.pb.h"

namespace opchain::detail {

// Not thread-safe.
class Batcher {
 public:
  // To be filled in, and then passed to added().
  v1::Op& add_op() { return *open_.add_ops(); }
  // Returns the number of ops so far, by which add_free() knows this one.
  std::uint64_t added(std::size_t bytes) {
    open_bytes_ += bytes;
    return ++ops_;
  }
  // If the op `last_use` hasn't left yet, the free becomes a release by that op, which lets the
  // worker reuse the storage.
  void add_free(std::uint64_t id, std::uint64_t last_use);
  void add_cancel(std::uint64_t scope);
  void add_abstention(std::uint64_t group, std::uint64_t sequence, bool cancelled);
  void add_broken_group(std::uint64_t group) { open_.add_broken_groups(group); }

  bool empty() const {
    return open_.ops_size() + open_.abstentions_size() + open_.broken_groups_size() +
               open_.frees_size() + open_.cancels_size() ==
           0;
  }
  bool has_ops() const { return open_.ops_size() > 0; }
  // Large enough to make gRPC's cost per message small, and small enough to stay in the cache.
  bool full() const { return open_.ops_size() >= kFullOps || open_bytes_ >= Limits::kChunkBytes; }
  // Only frees make it so.
  bool overfull() const { return open_bytes_ >= 4 * Limits::kChunkBytes; }
  // The open batch is to go with the next write, full or not.
  void hurry() { hurried_ = !empty(); }
  void seal();
  std::uint64_t sealed() const { return sequence_; }

  // The next message to write, if any.
  std::optional<grpc::Slice> next();
  // A new stream starts with `greeting`, and then what is unacknowledged.
  void restart(v1::Batch greeting);
  void ping();
  void receive(const v1::Report& report);
  // The sequence number of the last report.
  std::uint64_t received() const { return received_; }

  void clear();

 private:
  static constexpr int kFullOps = 1024;

  grpc::Slice serialize(v1::Batch& batch);

  // Reused, so that adding an op allocates nothing.
  v1::Batch open_;
  std::size_t open_bytes_ = 0;
  bool hurried_ = false;
  std::uint64_t ops_ = 0;

  // The last has the number `sequence_`.
  std::deque<grpc::Slice> unacknowledged_;
  std::size_t written_ = 0;
  std::uint64_t sequence_ = 0;

  // A message without work, which goes ahead of the rest.
  std::optional<v1::Batch> control_;
  std::uint64_t received_ = 0;
  std::size_t unconfirmed_bytes_ = 0;
};

}  // namespace opchain::detail
