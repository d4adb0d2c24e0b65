// opchain.v1.Admin.
#include <unistd.h>

#include <algorithm>
#include <future>

#include "core/text.h"
#include "daemon/server/data_plane.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/messages.h"
#include "daemon/server/services.h"
#include "daemon/server/summary.h"
#include "opchain/v1/admin.grpc.pb.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

using InspectCall = UnaryCall<v1::ObjectName, v1::InspectObjectResponse>;
using ReadCall = StreamingCall<v1::ObjectName, v1::Chunk>;

std::uint64_t milliseconds_between(Time from, Time to) {
  return static_cast<std::uint64_t>(std::max(to - from, Duration()) / std::chrono::milliseconds(1));
}

Result<Session*> find_session(Worker& worker, const Caller& caller, std::uint64_t number) {
  Session* const session = worker.find_session(number);
  if (session != nullptr && caller.manages(session->options().caller.name)) return session;
  return worker.error(ErrorCode::kNotFound, fmt::format("has no session {}", number));
}

Status get_status(Frontend& frontend, const Caller& /*any*/, const v1::Empty& /*none*/,
                  v1::WorkerStatus& status) {
  Worker& worker = frontend.worker;
  status.set_worker(worker.name());
  status.set_version(OPCHAIN_VERSION);
  status.set_protocol_version(kProtocolVersion);
  status.set_incarnation(worker.incarnation());
  status.set_pid(::getpid());
  status.set_uptime_ms(milliseconds_between(frontend.started, frontend.loop.now()));
  status.set_serving(frontend.serving());
  status.set_stopping(frontend.stopping);
  frontend.drain.describe(*status.mutable_drain());
  status.set_refusals(frontend.gate.refusals());
  status.set_cuda(printable(frontend.config.cuda));
  for (const Address& address : frontend.config.listen) {
    status.add_listeners(printable(to_string(address)));
  }
  status.set_data_dir(printable(frontend.config.data_dir.native()));
  status.set_kernel_cache(printable(frontend.config.kernel_cache.native()));
  for (const Worker::Place& place : worker.places()) {
    const std::uint64_t window_bytes = frontend.plane.peers.window_bytes(status.devices_size());
    v1::DeviceStatus& device = *status.add_devices();
    device.set_ipc_bytes(window_bytes);
    encode(place, *device.mutable_info());
    device.set_used_bytes(place.memory->used_bytes());
    device.set_peak_bytes(place.memory->peak_bytes());
    device.set_pooled_bytes(place.memory->pooled_bytes());
    const KernelCounts kernels = place.device->kernel_counts();
    device.set_kernel_hits(kernels.hits);
    device.set_kernel_loads(kernels.loads);
    device.set_kernel_compiles(kernels.compiles);
    device.set_graph_replays(kernels.graph_replays);
    if (!place.lost.ok()) wire::encode(place.lost, *device.mutable_error());
  }
  status.set_sessions(worker.sessions().size());
  for (const auto& [number, session] : worker.sessions()) {
    status.set_objects(status.objects() + session->objects().size());
    status.set_chains(status.chains() + session->chains().size());
    status.set_queued_ops(status.queued_ops() + session->queued_ops());
  }
  status.set_published(worker.catalog().size());
  status.set_ended_ops(worker.counters().ended_ops);
  status.set_failed_ops(worker.counters().failed_ops);
  status.set_in_place_ops(worker.counters().in_place_ops);
  status.set_fused_ops(worker.counters().fused_ops);
  status.set_plans(worker.counters().plans);
  encode(worker.custom_ops(), *status.mutable_custom_ops());
  return {};
}

Status list_sessions(Frontend& frontend, const Caller& caller, const v1::Empty& /*none*/,
                     v1::ListSessionsResponse& response) {
  const Time now = frontend.loop.now();
  for (const auto& [number, session] : frontend.worker.sessions()) {
    if (session->closed() || !caller.manages(session->options().caller.name)) continue;
    v1::SessionInfo& info = *response.add_sessions();
    info.set_number(number);
    encode(session->options().client, *info.mutable_client());
    info.set_connected(frontend.numbered.at(number)->connected());
    info.set_age_ms(milliseconds_between(session->opened(), now));
    info.set_lease_ms(milliseconds_between(now, now + session->options().lease));
    info.set_lease_left_ms(milliseconds_between(now, session->lease_end()));
    info.set_objects(session->objects().size());
    info.set_chains(session->chains().size());
    info.set_queued_ops(session->queued_ops());
    info.set_used_bytes(session->used_bytes());
    info.set_quota_bytes(session->options().quota_bytes);
  }
  return {};
}

Status end_session(Frontend& frontend, const Caller& caller, const v1::EndSessionRequest& request,
                   v1::Empty& /*none*/) {
  const Result<Session*> session = find_session(frontend.worker, caller, request.number());
  if (!session.ok()) return session.status();
  (*session)->close(frontend.worker.error(
      ErrorCode::kSessionClosed,
      fmt::format("closed session {}, as an operator asked", request.number())));
  return {};
}

void describe_value(Worker& worker, const HeldTensor& value, Time created, v1::ObjectInfo& info) {
  if (value.device < worker.places().size()) {
    const Worker::Place& place = worker.places()[value.device];
    info.set_device(place.device->name());
    if (!place.lost.ok() && value.storage != nullptr) {
      info.set_state(v1::ObjectInfo::FAILED);
      wire::encode(place.lost, *info.mutable_error());
    }
  }
  if (value.storage != nullptr) info.set_bytes(value.storage->bytes());
  info.set_age_ms(milliseconds_between(created, worker.loop().now()));
}

void describe(Worker& worker, const std::string& name, const Publication& publication,
              v1::ObjectInfo& info) {
  info.mutable_object()->set_name(name);
  info.set_state(v1::ObjectInfo::READY);
  wire::encode(publication.value.view, *info.mutable_spec());
  encode(publication.publisher, *info.mutable_holder());
  describe_value(worker, publication.value, publication.time, info);
}

void describe(const Session& session, const Object& object, v1::ObjectInfo& info) {
  info.mutable_object()->set_session(session.number());
  info.mutable_object()->set_id(object.id);
  static_assert(static_cast<int>(Object::State::kFailed) + 1 == v1::ObjectInfo::FAILED);
  info.set_state(static_cast<v1::ObjectInfo::State>(static_cast<int>(object.state) + 1));
  if (object.described) wire::encode(object.value.view, *info.mutable_spec());
  if (!object.error.ok()) wire::encode(object.error, *info.mutable_error());
  encode(session.options().client, *info.mutable_holder());
  describe_value(session.worker(), object.value, object.created, info);
}

Status list_objects(Frontend& frontend, const Caller& caller, const v1::ListObjectsRequest& request,
                    v1::ListObjectsResponse& response) {
  Worker& worker = frontend.worker;
  if (request.session() != 0) {
    OPCHAIN_RETURN_IF_FAILED(find_session(worker, caller, request.session()).status());
  }
  std::size_t room = Limits::kMaxListedObjects;
  if (request.limit() != 0) room = std::min<std::size_t>(room, request.limit());
  std::size_t bytes = 0;
  const auto add = [&](auto&... what) {
    v1::ObjectInfo& info = *response.add_objects();
    describe(what..., info);
    bytes += info.ByteSizeLong();
    room = bytes < Limits::kMaxMessageBytes / 2 ? room - 1 : 0;
  };

  if (request.session() == 0) {
    response.set_total(worker.catalog().size());
    for (const auto& [name, publication] : worker.catalog()) {
      if (room == 0) break;
      add(worker, name, publication);
    }
  }
  for (const auto& [number, session] : worker.sessions()) {
    if (request.published_only() || (request.session() != 0 && request.session() != number))
      continue;
    if (!caller.manages(session->options().caller.name)) continue;
    const ObjectTable& table = session->objects();
    response.set_total(response.total() + table.size());
    if (room == 0) continue;
    std::vector<Id> ids;
    for (const auto& [id, object] : table.all()) ids.push_back(id);
    const auto listed = static_cast<std::ptrdiff_t>(std::min(room, ids.size()));
    std::ranges::partial_sort(ids, ids.begin() + listed);
    for (std::size_t n = 0; n < ids.size() && room > 0; ++n) add(*session, *table.find(ids[n]));
  }
  return {};
}

// Describes the object, and returns its value if it is ready.
Result<std::optional<HeldTensor>> find_object(Rpc& call, const v1::ObjectName& name,
                                              v1::ObjectInfo& info) {
  const Result<Caller> caller = call.authenticate();
  if (!caller.ok()) return caller.status();
  Worker& worker = call.frontend.worker;
  if (!name.name().empty()) {
    const Result<const Publication*> publication = worker.lookup(name.name());
    if (!publication.ok()) return publication.status();
    describe(worker, name.name(), **publication, info);
    return std::optional((*publication)->value);
  }
  const Result<Session*> session = find_session(worker, *caller, name.session());
  if (!session.ok()) return session.status();
  const Object* const object = (*session)->objects().find(name.id());
  if (object == nullptr) {
    return worker.error(ErrorCode::kNotFound,
                        fmt::format("has no object {} in session {}", name.id(), name.session()));
  }
  describe(**session, *object, info);
  return object->state == Object::State::kReady ? std::optional(object->value) : std::nullopt;
}

wire::Detached fulfil(wire::Async<Status> work, std::promise<Status> ending) {
  Status status = co_await work;
  ending.set_value(std::move(status));
}

ElementReader reader_for(Frontend& frontend, std::uint32_t device) {
  return [&frontend, device](const TensorView& view, std::int64_t first, std::int64_t count,
                             std::byte* out) {
    Carrier& carrier = frontend.plane.carrier;
    if (!carrier.stages(device)) {
      copy_elements(view, first, count, out);
      return Status();
    }
    std::promise<Status> ending;
    std::future<Status> ended = ending.get_future();
    fulfil(carrier.read(device, view, first, count, out, frontend.exiting), std::move(ending));
    return ended.get();
  };
}

wire::Detached inspect_object(std::unique_ptr<InspectCall> call) {
  const auto found = find_object(*call, call->request, *call->response.mutable_info());
  Status status = found.status();
  if (found.ok() && found->has_value()) {
    call->step.begin();
    call->frontend.worker.background().submit([&call = *call, &tensor = **found, &status] {
      status = summarize(tensor.view, reader_for(call.frontend, tensor.device),
                         call.frontend.exiting, call.response);
      call.frontend.loop.post([&call] { call.step.complete(true); });
    });
    co_await call->step;
  }
  co_await call->finish(status);
}

wire::Detached read_object(std::unique_ptr<ReadCall> call) {
  v1::ObjectInfo info;
  const auto found = find_object(*call, call->request, info);
  Status status = found.status();
  if (status.ok() && !found->has_value()) {
    status = info.has_error() ? wire::decode(info.error()) : invalid("the object isn't ready yet");
  }
  if (status.ok()) {
    Frontend& frontend = call->frontend;
    Chunker chunker(frontend.loop, frontend.plane.carrier, frontend.exiting, **found);
    for (bool open = true; open;) {
      const v1::Chunk* const chunk = co_await chunker.next();
      if (chunk == nullptr) break;
      open = co_await call->write(*chunk);
    }
  }
  co_await call->finish(status);
}

Status remove_object(Frontend& frontend, const Caller& caller, const v1::ObjectName& name,
                     v1::Empty& /*none*/) {
  if (name.name().empty()) {
    return invalid("only a published object can be removed; closing a session frees its objects");
  }
  return frontend.worker.unpublish(name.name(), caller);
}

Status drain(Frontend& frontend, const Caller& caller, const v1::DrainRequest& request,
             v1::DrainState& state) {
  OPCHAIN_RETURN_IF_FAILED(frontend.gate.require_admin(caller, "drain it"));
  constexpr std::chrono::milliseconds kLongest = std::chrono::days(365);
  if (std::cmp_greater(request.deadline_ms(), kLongest.count())) {
    return invalid("a drain's deadline is at most {} away", format_duration(kLongest));
  }
  if (request.undo()) {
    frontend.drain.undo();
  } else if (request.has_deadline_ms()) {
    frontend.drain.begin(std::chrono::milliseconds(request.deadline_ms()));
  } else {
    frontend.drain.begin(std::nullopt);
  }
  frontend.drain.describe(state);
  return {};
}

class AdminService final : public Service {
 public:
  grpc::Service& methods() override { return methods_; }

  void start(Frontend& frontend) override {
    serve_unary(frontend, methods_, &Methods::RequestGetStatus, get_status);
    serve_unary(frontend, methods_, &Methods::RequestListSessions, list_sessions);
    serve_unary(frontend, methods_, &Methods::RequestEndSession, end_session);
    serve_unary(frontend, methods_, &Methods::RequestListObjects, list_objects);
    serve_unary(frontend, methods_, &Methods::RequestRemoveObject, remove_object);
    serve_unary(frontend, methods_, &Methods::RequestDrain, drain);
    serve<InspectCall>(frontend, methods_, &Methods::RequestInspectObject, inspect_object);
    serve<ReadCall>(frontend, methods_, &Methods::RequestReadObject, read_object);
  }

 private:
  using Methods = v1::Admin::AsyncService;
  Methods methods_;
};

}  // namespace

std::unique_ptr<Service> make_admin_service() { return std::make_unique<AdminService>(); }

}  // namespace opchain::daemon
