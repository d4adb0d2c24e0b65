#include "daemon/server/object_listing.h"

#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "daemon/server/messages.h"
#include "daemon/server/worker_status.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

using Request = v1::ListObjectsRequest;

constexpr std::size_t kBatchObjects = 256;

std::uint64_t bytes_of(const HeldTensor& value) {
  return value.storage != nullptr ? value.storage->bytes() : 0;
}

void describe_value(const Worker& worker, const HeldTensor& value, v1::ObjectInfo& info) {
  info.set_bytes(bytes_of(value));
  if (value.device >= worker.places().size()) return;
  const Worker::Place& place = worker.places()[value.device];
  info.set_device(place.device->name());
  if (!place.lost.ok() && value.storage != nullptr) {
    info.set_state(v1::ObjectInfo::FAILED);
    wire::encode(place.lost, *info.mutable_error());
  }
}

// An object that matched. Smaller ones are listed first.
struct Match {
  bool operator<(const Match& other) const {
    return std::tie(rank, text, number, id) <
           std::tie(other.rank, other.text, other.number, other.id);
  }

  // What the order looks at: a number, or up to two texts.
  std::int64_t rank = 0;
  std::pair<std::string_view, std::string_view> text = {};
  // Its session's number and its id, or else 0 and its place in the catalog.
  std::uint64_t number = 0;
  std::uint64_t id = 0;
  const Worker::Catalog::value_type* published = nullptr;
};

class Selection {
 public:
  Selection(const Worker& worker, const Request& request)
      : worker_(worker), request_(request), now_(worker.loop().now()) {
    if (request.limit() != 0) limit_ = std::min<std::size_t>(limit_, request.limit());
    for (const Worker::Place& place : worker.places()) add_device(place.device->name());
    add_device("");  // For an op that names a device which isn't there.
  }

  void consider_published() {
    std::uint64_t place = 0;
    for (const auto& entry : worker_.catalog()) {
      const auto& [value, publisher, time, owner] = entry.second;
      if (!wants_holder(publisher, owner)) continue;
      consider({.id = place++, .published = &entry}, value, time, publisher);
    }
  }

  void consider(const Session& session) {
    const ClientInfo& holder = session.options().client;
    if (!wants_holder(holder, session.options().caller.name)) return;
    const ObjectTable::Map& table = session.objects().all();
    std::array<const ObjectTable::Map::value_type*, kBatchObjects> entries{};
    for (auto next = table.begin(); next != table.end();) {
      std::size_t count = 0;
      while (count < entries.size() && next != table.end()) entries[count++] = &*next++;
      const std::span batch(entries.data(), count);
      prefetch(batch);
      for (const auto* entry : batch) {
        const auto& [id, object] = *entry;
        consider({.number = session.number(), .id = id}, object->value, object->created, holder);
      }
    }
  }

  void report(v1::ListObjectsResponse& response) {
    response.set_total(total_);
    response.set_sorted_and_filtered(true);
    std::sort_heap(first_.begin(), first_.end());
    std::size_t bytes = 0;
    for (const Match& match : first_) {
      v1::ObjectInfo& info = *response.add_objects();
      if (match.published != nullptr) {
        describe(worker_, match.published->first, match.published->second, now_, info);
      } else {
        const Session& session = *worker_.sessions().at(match.number);
        describe(session, *session.objects().find(match.id), now_, info);
      }
      bytes += info.ByteSizeLong();
      if (bytes >= Limits::kMaxMessageBytes / 2) break;
    }
  }

 private:
  struct DeviceChoice {
    std::string name;
    bool wanted;
  };

  void add_device(const std::string& name) {
    const std::string& wanted = request_.device();
    devices_.push_back({name, wanted.empty() || name == wanted || name.starts_with(wanted + ':')});
  }

  const DeviceChoice& device_of(const HeldTensor& value) const {
    return devices_[std::min<std::size_t>(value.device, devices_.size() - 1)];
  }

  bool wants_holder(const ClientInfo& client, const std::string& owner) const {
    const std::string& wanted = request_.holder();
    return wanted.empty() || wanted == client.job_id || wanted == client.job_name ||
           wanted == owner;
  }

  // Reading an object, and then its storage, is a cache miss each. So only what the request asks
  // about is read, and a batch's misses overlap. Unless it is inlined, GCC drops this as having no
  // effect.
  [[gnu::always_inline]] void prefetch(
      std::span<const ObjectTable::Map::value_type* const> batch) const {
    const bool age = request_.order() == Request::BY_AGE || request_.min_age_ms() > 0;
    const bool size = request_.order() == Request::BY_SIZE || request_.min_bytes() > 0;
    const bool device = request_.order() == Request::BY_DEVICE || !request_.device().empty();
    for (const auto* entry : batch) {
      if (age) __builtin_prefetch(&entry->second->created);
      if (size) __builtin_prefetch(&entry->second->value.storage);
      if (device) __builtin_prefetch(&entry->second->value.device);
    }
    if (!size) return;
    for (const auto* entry : batch) __builtin_prefetch(entry->second->value.storage.get());
  }

  void consider(Match match, const HeldTensor& value, const Time& created,
                const ClientInfo& holder) {
    if (!request_.device().empty() && !device_of(value).wanted) return;
    if (request_.min_age_ms() > 0 && milliseconds_between(created, now_) < request_.min_age_ms()) {
      return;
    }
    if (request_.min_bytes() > 0 && bytes_of(value) < request_.min_bytes()) return;
    switch (request_.order()) {
      case Request::BY_SIZE:
        match.rank = -static_cast<std::int64_t>(bytes_of(value));
        break;
      case Request::BY_AGE:
        match.rank = created.time_since_epoch().count();
        break;
      case Request::BY_HOLDER:
        match.text = {holder.job_name, holder.job_id};
        break;
      case Request::BY_DEVICE:
        match.text.first = device_of(value).name;
        break;
      default:
        break;
    }
    keep(match);
  }

  void keep(const Match& match) {
    ++total_;
    if (first_.size() == limit_) {
      if (first_.front() < match) return;
      std::pop_heap(first_.begin(), first_.end());
      first_.pop_back();
    }
    first_.push_back(match);
    std::push_heap(first_.begin(), first_.end());
  }

  const Worker& worker_;
  const Request& request_;
  const Time now_;
  std::size_t limit_ = Limits::kMaxListedObjects;
  std::vector<DeviceChoice> devices_;
  // A heap, with the last to be listed on top.
  std::vector<Match> first_;
  std::uint64_t total_ = 0;
};

}  // namespace

void describe(const Worker& worker, const std::string& name, const Publication& publication,
              Time now, v1::ObjectInfo& info) {
  info.mutable_object()->set_name(name);
  info.set_state(v1::ObjectInfo::READY);
  wire::encode(publication.value.view, *info.mutable_spec());
  info.set_age_ms(milliseconds_between(publication.time, now));
  encode(publication.publisher, *info.mutable_holder());
  info.set_owner(publication.owner);
  describe_value(worker, publication.value, info);
}

void describe(const Session& session, const Object& object, Time now, v1::ObjectInfo& info) {
  info.mutable_object()->set_session(session.number());
  info.mutable_object()->set_id(object.id);
  static_assert(static_cast<int>(Object::State::kFailed) + 1 == v1::ObjectInfo::FAILED);
  info.set_state(static_cast<v1::ObjectInfo::State>(static_cast<int>(object.state) + 1));
  if (object.described) wire::encode(object.value.view, *info.mutable_spec());
  if (!object.error.ok()) wire::encode(object.error, *info.mutable_error());
  info.set_age_ms(milliseconds_between(object.created, now));
  encode(session.options().client, *info.mutable_holder());
  info.set_owner(session.options().caller.name);
  describe_value(session.worker(), object.value, info);
}

Status select_objects(const Worker& worker, const Caller& caller, const Request& request,
                      v1::ListObjectsResponse& response) {
  if (!Request::Order_IsValid(request.order())) {
    return invalid("worker {} knows no order {}", worker.name(), static_cast<int>(request.order()));
  }
  Selection selection(worker, request);
  if (request.session() == 0) selection.consider_published();
  for (const auto& [number, session] : worker.sessions()) {
    const bool asked =
        !request.published_only() && (request.session() == 0 || request.session() == number);
    if (asked && caller.manages(session->options().caller.name)) selection.consider(*session);
  }
  selection.report(response);
  return {};
}

}  // namespace opchain::daemon
