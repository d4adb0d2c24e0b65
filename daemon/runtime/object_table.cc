#include "daemon/runtime/object_table.h"

namespace opchain::daemon {

using State = Object::State;

Object* ObjectTable::find(Id id) const {
  const auto found = objects_.find(id);
  return found == objects_.end() ? nullptr : found->second.get();
}

Ref<Object> ObjectTable::use(Id id, Time now) {
  if (Object* const object = find(id)) [[likely]] {
    return object;
  }
  Ref<Object> object = new Object(id, State::kPlaceholder, now);
  if (defined_.contains(id)) {
    object->resolve(failure(ErrorCode::kFreed, "object {} has been freed", id));
  } else {
    objects_.emplace(id, object);
    placeholders_.emplace(id, object);
  }
  return object;
}

Ref<Object> ObjectTable::take_placeholder(Id id) {
  if (placeholders_.empty()) [[likely]] {
    return nullptr;
  }
  auto node = placeholders_.extract(id);
  return node ? std::move(node.mapped()) : nullptr;
}

Ref<Object> ObjectTable::define(Id id, Time now) {
  defined_.insert(id);
  Ref<Object> object = take_placeholder(id);
  if (object == nullptr) {
    object = new Object(id, State::kPending, now);
    objects_.emplace(id, object);
  } else {
    object->state = State::kPending;
    if (object->freed_early) objects_.erase(id);
  }
  return object;
}

bool ObjectTable::define_chain(Id id) {
  defined_.insert(id);
  const Ref<Object> placeholder = take_placeholder(id);
  if (placeholder == nullptr) return true;
  objects_.erase(id);
  placeholder->resolve(invalid("id {} is a chain, not an object", id));
  return !placeholder->freed_early;
}

void ObjectTable::free(Id id, Time now) {
  const auto found = objects_.find(id);
  if (found == objects_.end()) {
    if (!defined_.contains(id)) use(id, now)->freed_early = true;
  } else if (found->second->state == State::kPlaceholder) {
    found->second->freed_early = true;
  } else {
    if (found->second->exported) exports_.erase(id);
    if (found->second->lent) lent_bytes_ -= found->second->value.storage->bytes();
    // An unfinished upload wants to know.
    wake_all(found->second->waiters);
    objects_.erase(found);
  }
}

void ObjectTable::hold_export(Object& object, std::uint64_t arrival) {
  if (find(object.id) != &object) return;
  object.exported = true;
  exports_.emplace(object.id, arrival);
}

std::optional<std::uint64_t> ObjectTable::oldest_export() const {
  if (exports_.empty()) return std::nullopt;
  return exports_.begin()->second;
}

bool ObjectTable::lend(Id id, std::size_t most_bytes) {
  Object* const object = find(id);
  if (object == nullptr || object->state != State::kReady || !exports_.contains(id) ||
      lent_bytes_ + object->value.storage->bytes() > most_bytes) {
    return false;
  }
  exports_.erase(id);
  object->lent = true;
  lent_bytes_ += object->value.storage->bytes();
  return true;
}

void ObjectTable::expire_placeholders(Time time) {
  absl::erase_if(placeholders_, [&](const auto& entry) {
    const auto& [id, object] = entry;
    if (object->created >= time) return false;
    object->resolve(failure(ErrorCode::kUnknown, "no op defined object {} in time", id));
    objects_.erase(id);
    return true;
  });
}

void ObjectTable::clear() {
  for (auto each = objects_.begin(); lent_bytes_ > 0 && each != objects_.end(); ++each) {
    if (!each->second->lent) continue;
    each->second->value.storage->give_away();
    lent_bytes_ -= each->second->value.storage->bytes();
  }
  objects_ = {};
  placeholders_ = {};
  exports_.clear();
}

}  // namespace opchain::daemon
