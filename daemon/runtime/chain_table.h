// A session's chains, found by the ids at their ends.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <deque>

#include "daemon/runtime/chain.h"
#include "daemon/runtime/object_table.h"

namespace opchain::daemon {

class ChainTable {
 public:
  // A stream that outlives its chain, until all that it was given has run.
  struct Leftover {
    std::uint64_t scope;
    std::unique_ptr<Stream> stream;
  };
  using Leftovers = std::deque<Leftover>;
  using List = boost::intrusive::list<Chain>;

  ChainTable(Loop& loop, ObjectTable& objects) : loop_(loop), objects_(objects) {}
  ChainTable(const ChainTable&) = delete;
  ChainTable& operator=(const ChainTable&) = delete;
  ~ChainTable();

  List& all() { return chains_; }
  const List& all() const { return chains_; }

  // The chain that ends in `id`, or null.
  Chain* find(Id id);
  bool awaits(Id id) const { return !fragments_.empty() && fragments_.contains(id); }

  // Puts `op` at the end of `chain`, which is find(request.in_chain) and may be null.
  void append(Chain* chain, Op& op, const OpRequest& request, Time now);
  // Takes out an op that has ended, and lets the next one go. The chain may go with it.
  void remove(Op& op);
  // Frees a chain id. False if no chain ends in `id`.
  bool close(Id id);

  void stop(Chain& chain, const Status& cause);

  bool has_fragments() const { return !fragments_.empty(); }
  // Fails those that were made before `time`.
  void expire_fragments(Time time);

  Leftovers& leftovers() { return leftovers_; }

 private:
  Chain& create(const OpRequest& request, Time now);
  void set_tail(Chain& chain, Id id);
  void absorb(Chain& chain, Chain& fragment);
  void set_deadline(Chain& chain, Time deadline);
  void destroy_if_done(Chain& chain);

  Loop& loop_;
  ObjectTable& objects_;
  List chains_;
  // By Chain::tail, except for `latest_`: a run of ops on one chain then costs no hashing.
  absl::flat_hash_map<Id, Chain*> open_;
  Chain* latest_ = nullptr;
  // By Chain::awaited.
  absl::flat_hash_map<Id, Chain*> fragments_;
  Leftovers leftovers_;
};

}  // namespace opchain::daemon
