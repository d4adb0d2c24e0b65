// A session's objects by id, and its memory of which ids have been defined.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <optional>

#include "daemon/runtime/object.h"

namespace opchain::daemon {

class ObjectTable {
 public:
  using Map = absl::flat_hash_map<Id, Ref<Object>>;

  const Map& all() const { return objects_; }
  std::size_t size() const { return objects_.size(); }
  Object* find(Id id) const;

  // Whether an op may still define `id`.
  bool undefined(Id id) const {
    return !defined_.contains(id) || (!placeholders_.empty() && placeholders_.contains(id));
  }

  // An op's input: the object, a new placeholder, or a failure if the id has been freed.
  Ref<Object> use(Id id, Time now);
  // An op's output, which takes over any placeholder. Needs undefined(id).
  Ref<Object> define(Id id, Time now);
  // An op's out-chain. False if the id has already been freed. Needs undefined(id).
  bool define_chain(Id id);
  // Ops that have arrived keep their hold. A free may also come before the definition.
  void free(Id id, Time now);

  // Notes that the export `object` was made by the op with this arrival number.
  void hold_export(Object& object, std::uint64_t arrival);
  // The arrival number of the oldest export that hasn't been freed.
  std::optional<std::uint64_t> oldest_export() const;

  // Turns an export into a loan to the client, which no op waits for. False if it isn't one, or if
  // loans would then hold over `most_bytes`.
  bool lend(Id id, std::size_t most_bytes);

  bool has_placeholders() const { return !placeholders_.empty(); }
  // Fails and drops those that were made before `time`.
  void expire_placeholders(Time time);

  // Drops everything.
  void clear();

 private:
  // Null if `id` has none.
  Ref<Object> take_placeholder(Id id);

  Map objects_;
  // These are in `objects_` too.
  Map placeholders_;
  std::map<Id, std::uint64_t> exports_;
  std::size_t lent_bytes_ = 0;
  IdSet defined_{Limits::kMaxIdIntervals};
};

}  // namespace opchain::daemon
