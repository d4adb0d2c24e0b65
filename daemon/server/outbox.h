// The Reports of a session, from their making until the client acknowledges them.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>

#include "core/limits.h"
#include "daemon/runtime/request.h"
#include "opchain/v1/worker.pb.h"

namespace opchain::daemon {

class Outbox {
 public:
  explicit Outbox(const Limits& limits);

  // Credits ride along with other news, unless so many are owed that the client may be waiting for
  // them. Returns whether that has just become the case.
  bool add_credit(Id chain, std::size_t bytes) {
    if (owed_ == nullptr || chain != owed_chain_) select_chain(chain);
    ++owed_->ops;
    owed_->bytes += bytes;
    ++total_.ops;
    total_.bytes += bytes;
    return !due_ && (due_ = total_.ops >= threshold_.ops || total_.bytes >= threshold_.bytes);
  }
  void add_failure(v1::Failure failure);
  void add_result(v1::Result result);
  void add_drain(const v1::DrainState& state);
  // Makes sure that there is a next report, if only to carry an acknowledgement.
  void request_report() { due_ = true; }

  // The next report to write, or null. It is valid until the outbox is used again.
  v1::Report* next();
  void acknowledge(std::uint64_t sequence);
  // For a new stream: next() starts again with what is unacknowledged.
  void rewind() { written_ = 0; }

  std::size_t held_bytes() const { return held_bytes_; }

 private:
  struct Debt {
    std::size_t ops = 0;
    std::size_t bytes = 0;
  };
  struct Sealed {
    v1::Report report;
    std::size_t bytes;
  };

  void select_chain(Id chain);
  void grew(std::size_t bytes);
  void seal();

  const Debt threshold_;
  absl::flat_hash_map<Id, Debt> debts_;
  Debt total_;
  // The entry of `debts_` that was used last.
  Debt* owed_ = nullptr;
  Id owed_chain_ = 0;

  v1::Report open_;
  std::size_t open_bytes_ = 0;
  bool due_ = false;

  std::deque<Sealed> sealed_;
  std::size_t written_ = 0;
  std::uint64_t sequence_ = 0;
  std::size_t held_bytes_ = 0;
};

}  // namespace opchain::daemon
