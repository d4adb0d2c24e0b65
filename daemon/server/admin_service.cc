// opchain.v1.Admin.
#include "core/text.h"
#include "daemon/server/data_plane.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/messages.h"
#include "daemon/server/object_listing.h"
#include "daemon/server/services.h"
#include "daemon/server/summary.h"
#include "daemon/server/worker_status.h"
#include "opchain/v1/admin.pb.h"
#include "proto/blocking.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

using InspectCall = UnaryCall<v1::ObjectName, v1::InspectObjectResponse>;
using ReadCall = StreamingCall<v1::ObjectName, v1::Chunk>;

Result<Session*> find_session(Worker& worker, const Caller& caller, std::uint64_t number) {
  Session* const session = worker.find_session(number);
  if (session != nullptr && caller.manages(session->options().caller.name)) return session;
  return worker.error(ErrorCode::kNotFound, fmt::format("has no session {}", number));
}

Status get_status(Frontend& frontend, const Caller& /*any*/, const v1::Empty& /*none*/,
                  v1::WorkerStatus& status) {
  status = worker_status(frontend);
  return {};
}

Status list_sessions(Frontend& frontend, const Caller& caller, const v1::Empty& /*none*/,
                     v1::ListSessionsResponse& response) {
  for (const auto& [number, session] : frontend.worker.sessions()) {
    if (session->closed() || !caller.manages(session->options().caller.name)) continue;
    *response.add_sessions() = session_info(frontend, *session);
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

Status list_objects(Frontend& frontend, const Caller& caller, const v1::ListObjectsRequest& request,
                    v1::ListObjectsResponse& response) {
  Worker& worker = frontend.worker;
  if (request.session() != 0) {
    OPCHAIN_RETURN_IF_FAILED(find_session(worker, caller, request.session()).status());
  }
  return select_objects(worker, caller, request, response);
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
    describe(worker, name.name(), **publication, worker.loop().now(), info);
    return std::optional((*publication)->value);
  }
  const Result<Session*> session = find_session(worker, *caller, name.session());
  if (!session.ok()) return session.status();
  const Object* const object = (*session)->objects().find(name.id());
  if (object == nullptr) {
    return worker.error(ErrorCode::kNotFound,
                        fmt::format("has no object {} in session {}", name.id(), name.session()));
  }
  describe(**session, *object, worker.loop().now(), info);
  return object->state == Object::State::kReady ? std::optional(object->value) : std::nullopt;
}

ElementReader reader_for(Frontend& frontend, std::uint32_t device) {
  return [&frontend, device](const TensorView& view, std::int64_t first, std::int64_t count,
                             std::byte* out) {
    Carrier& carrier = frontend.plane.carrier;
    if (!carrier.stages(device)) {
      copy_elements(view, first, count, out);
      return Status();
    }
    return wire::block_on(carrier.read(device, view, first, count, out, frontend.exiting));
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
    serve_unary(frontend, methods_, "GetStatus", get_status);
    serve_unary(frontend, methods_, "ListSessions", list_sessions);
    serve_unary(frontend, methods_, "EndSession", end_session);
    serve_unary(frontend, methods_, "ListObjects", list_objects);
    serve_unary(frontend, methods_, "RemoveObject", remove_object);
    serve_unary(frontend, methods_, "Drain", drain);
    serve<InspectCall>(frontend, methods_, "InspectObject", inspect_object);
    serve<ReadCall>(frontend, methods_, "ReadObject", read_object);
  }

 private:
  Methods methods_{*v1::WorkerStatus::descriptor(), "Admin"};
};

}  // namespace

std::unique_ptr<Service> make_admin_service() { return std::make_unique<AdminService>(); }

}  // namespace opchain::daemon
