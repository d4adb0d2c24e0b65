// Finds the best channel to a worker, and keeps idle pipes for the next transfer.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "core/ops/attributes.h"
#include "proto/bulk/conversation.h"
#include "proto/tls.h"

namespace opchain::wire {

// Shared memory if the worker is on this host, or else TCP, but nothing better than `best`. With
// `tls`, TCP is never without it.
Async<Result<std::unique_ptr<Pipe>>> dial_bulk(Reactor& reactor, BulkRoute route, Channel best,
                                               std::size_t ring_bytes, std::shared_ptr<Tls> tls);

// It is used on the reactor's thread, and outlives its calls. After close() any thread may destroy
// it.
class PipePool {
 public:
  // A pipe that has been lent out.
  struct Call : Conversation {
    Call(PipePool& pool, std::optional<std::string> key, std::unique_ptr<Pipe> pipe, bool is_new);
    ~Call();

    PipePool& pool;
    // What the pool is to keep it under afterwards, if at all.
    const std::optional<std::string> key;
    // Whether nothing has been said on it before.
    const bool is_new;
    // Set when the last request has been seen through, so that the pipe can serve again.
    bool finished = false;
  };

  // It keeps an idle pipe, or the finding that there is none, for `memory` and up to half as long
  // again.
  PipePool(Reactor& reactor, Channel best, std::shared_ptr<Tls> tls, Duration memory = kMaxMemory)
      : reactor_(reactor),
        best_(best),
        tls_(std::move(tls)),
        memory_(std::min(memory, kMaxMemory)) {}

  // Null if there is no bulk channel to be had, as there then isn't for a while.
  Async<std::unique_ptr<Call>> open(BulkRoute route);
  // A new pipe of shared memory, or null.
  Async<std::unique_ptr<Call>> open_shared(BulkRoute route, std::size_t ring_bytes);
  // Breaks the calls under way, and forgets the other pipes.
  void sever();
  // The same, for good.
  void close();

 private:
  // Less than a worker keeps its end.
  static constexpr Duration kMaxMemory = std::chrono::seconds(20);

  struct Kept {
    std::vector<std::unique_ptr<Pipe>> pipes;
    Time last_use;
    bool unreachable = false;
  };

  Kept& touch(const std::string& key);
  void sweep_later();

  Reactor& reactor_;
  const Channel best_;
  const std::shared_ptr<Tls> tls_;
  const Duration memory_;
  absl::flat_hash_map<std::string, Kept> kept_;
  absl::flat_hash_set<Call*> calls_;
  Timer sweep_timer_;
  bool closed_ = false;
};

}  // namespace opchain::wire
