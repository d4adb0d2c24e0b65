// opchain.v1.Worker, apart from the stream's two loops in endpoint.cc.
#include "daemon/server/data_plane.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/messages.h"
#include "daemon/server/services.h"
#include "opchain/v1/worker.pb.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

using std::chrono::milliseconds;
using ExecuteCall = UnaryCall<v1::ExecuteOpRequest, v1::Result>;
using FetchCall = StreamingCall<v1::FetchRequest, v1::Chunk>;
using TunnelCall = DuplexCall<v1::Segment, v1::Segment>;

Result<SessionOptions> decode(const v1::OpenSessionRequest& request, Worker& worker) {
  if (request.protocol_version() != kProtocolVersion) {
    return worker.error(ErrorCode::kVersionMismatch,
                        fmt::format("speaks protocol version {}, and the client version {}",
                                    kProtocolVersion, request.protocol_version()));
  }
  const v1::ClientInfo& client = request.client();
  if (std::max({client.job_id().size(), client.job_name().size(), client.host().size()}) >
      Limits::kMaxNameBytes) {
    return invalid("a job's id, name and host have at most {} bytes", Limits::kMaxNameBytes);
  }
  SessionOptions options{{client.job_id(), client.job_name(), client.host(), client.pid()}};
  if (request.lease_ms() != 0) {
    if (std::cmp_less(request.lease_ms(), Limits::kMinLease.count()) ||
        std::cmp_greater(request.lease_ms(), Limits::kMaxLease.count())) {
      return invalid("a lease lasts {} to {} ms, not {}", Limits::kMinLease.count(),
                     Limits::kMaxLease.count(), request.lease_ms());
    }
    options.lease = milliseconds(request.lease_ms());
  }
  if (request.memory_quota_bytes() != 0) options.quota_bytes = request.memory_quota_bytes();
  return options;
}

void announce(const Config& config, v1::BulkEndpoints& out) {
  out.mutable_ports()->Add(config.bulk.ports.begin(), config.bulk.ports.end());
  out.set_paths(config.bulk.paths);
  out.set_shared_memory(config.channel == Channel::kShm);
  out.set_local(config.bulk.local);
  out.set_rings(true);
}

Status open_session(Frontend& frontend, const Caller& caller, const v1::OpenSessionRequest& request,
                    v1::OpenSessionResponse& response) {
  Worker& worker = frontend.worker;
  if (frontend.stopping) return worker.error(ErrorCode::kWorkerLost, "is shutting down");
  if (frontend.drain.active()) {
    return worker.error(ErrorCode::kDraining, "is being drained, and takes no new sessions");
  }
  Result<SessionOptions> options = decode(request, worker);
  if (!options.ok()) return options.status();
  options->caller = caller;
  if (request.share_memory() && frontend.config.channel == Channel::kShm) {
    options->sharing = Sharing::kShareable;
  }
  const auto endpoint = Endpoint::open(frontend, std::move(*options));
  if (!endpoint.ok()) return endpoint.status();
  const Session& session = *(*endpoint)->session();

  response.set_session((*endpoint)->key());
  response.set_number(session.number());
  response.set_protocol_version(kProtocolVersion);
  response.set_worker(worker.name());
  response.set_incarnation(worker.incarnation());
  if (frontend.config.advertise) response.set_advertise(to_string(*frontend.config.advertise));
  for (const Worker::Place& place : worker.places()) encode(place, *response.add_devices());
  encode(worker.custom_ops(), *response.mutable_custom_ops());
  announce(frontend.config, *response.mutable_bulk());

  v1::Terms& terms = *response.mutable_terms();
  terms.set_lease_ms(session.options().lease / milliseconds(1));
  terms.set_memory_quota_bytes(session.options().quota_bytes);
  terms.set_placeholder_timeout_ms(worker.limits().placeholder_timeout.count());
  terms.set_chain_ops(worker.limits().chain_ops);
  terms.set_chain_bytes(worker.limits().chain_bytes);
  terms.set_session_ops(worker.limits().session_ops);
  terms.set_session_bytes(worker.limits().session_bytes);
  return {};
}

Status renew_session(Frontend& frontend, const Caller& /*any*/, const v1::SessionRequest& request,
                     v1::Empty& /*none*/) {
  return frontend.find(request.session()).status();
}

Status close_session(Frontend& frontend, const Caller& /*any*/, const v1::SessionRequest& request,
                     v1::Empty& /*none*/) {
  const auto endpoint = frontend.find(request.session());
  if (!endpoint.ok()) return endpoint.status();
  (*endpoint)->session()->close(
      frontend.worker.error(ErrorCode::kSessionClosed, "closed the session, as its client asked"));
  return {};
}

Status list_devices(Frontend& frontend, const Caller& /*any*/, const v1::Empty& /*none*/,
                    v1::ListDevicesResponse& response) {
  for (const Worker::Place& place : frontend.worker.places())
    encode(place, *response.add_devices());
  return {};
}

Status free_ids(Frontend& frontend, const Caller& /*any*/, const v1::FreeRequest& request,
                v1::Empty& /*none*/) {
  const auto endpoint = frontend.find(request.session());
  if (!endpoint.ok()) return endpoint.status();
  for (const Id id : request.ids()) OPCHAIN_RETURN_IF_FAILED((*endpoint)->session()->free(id));
  return {};
}

Status cancel(Frontend& frontend, const Caller& /*any*/, const v1::CancelRequest& request,
              v1::Empty& /*none*/) {
  const auto endpoint = frontend.find(request.session());
  if (endpoint.ok()) (*endpoint)->session()->cancel(request.scope());
  return endpoint.status();
}

Result<std::shared_ptr<Endpoint>> authenticated_session(Rpc& call, const std::string& key) {
  OPCHAIN_RETURN_IF_FAILED(call.authenticate().status());
  return call.frontend.find(key);
}

// For an op's on_end, so that `call.step` completes when it has ended.
auto follow(Rpc& call, Outcome& outcome) {
  return [&](Outcome ended) {
    outcome = std::move(ended);
    call.step.complete(true);
  };
}

wire::Detached execute_op(std::unique_ptr<ExecuteCall> call) {
  const auto endpoint = authenticated_session(*call, call->request.session());
  Status status = endpoint.status();
  v1::Op& op = *call->request.mutable_op();
  if (status.ok() && op.reply() == 0) {
    status = (*endpoint)->session()->submit(daemon::decode(op));
  } else if (status.ok()) {
    Outcome outcome;
    OpRequest request = daemon::decode(op);
    request.extras->on_end = follow(*call, outcome);
    status = (*endpoint)->session()->submit(std::move(request));
    if (status.ok()) call->step.begin();
    co_await call->step;
    call->response.set_reply(op.reply());
    encode(std::move(outcome), call->response);
  }
  co_await call->finish(status);
}

wire::Detached fetch(std::unique_ptr<FetchCall> call) {
  const v1::FetchRequest& request = call->request;
  const auto endpoint = request.has_ticket()
                            ? call->frontend.redeem(wire::decode(request.ticket()),
                                                    remote_address(call->context.peer()))
                            : authenticated_session(*call, request.session());
  const Id id = request.has_ticket() ? request.ticket().id() : request.id();
  Status status = endpoint.status();
  Outcome outcome;
  if (status.ok())
    status = (*endpoint)->hold("export", id, request.has_ticket(), follow(*call, outcome));
  if (status.ok()) {
    call->step.begin();
    co_await call->step;
    std::atomic<bool> abandoned = false;
    Chunker chunker(
        call->frontend.loop, call->frontend.plane.carrier, abandoned,
        outcome.status.ok() ? Result<HeldTensor>(std::move(outcome.value)) : outcome.status,
        request.offset(), request.length());
    // A call whose write is stuck in its socket outlasts its cancellation, so its tensor goes
    // first.
    const Endpoint::Transfer transfer(**endpoint, [&] {
      call->context.TryCancel();
      abandoned = true;
      chunker.abandon();
    });
    for (bool open = true; open;) {
      const v1::Chunk* const chunk = co_await chunker.next();
      if (chunk == nullptr) break;
      open = co_await call->write(*chunk);
      if (open) call->frontend.worker.counters().sent_bytes += chunk->data().size();
    }
  }
  co_await call->finish(status);
}

wire::Detached tunnel(std::unique_ptr<TunnelCall> call) {
  Frontend& frontend = call->frontend;
  const Tunnels::Stream stream{*call, call->stream, [&] { call->context.TryCancel(); }};
  const std::function<void(Descriptor)> accept = [&](Descriptor socket) {
    serve_bulk(frontend, std::move(socket), Channel::kGrpc, remote_address(call->context.peer()));
  };
  const Status status = co_await frontend.plane.tunnels.serve(stream, accept);
  call->stream.Finish(call->conclusion(status), call->step.begin());
  co_await call->step;
}

class WorkerService final : public Service {
 public:
  grpc::Service& methods() override { return methods_; }

  void start(Frontend& frontend) override {
    serve_unary(frontend, methods_, "OpenSession", open_session);
    serve_unary(frontend, methods_, "RenewSession", renew_session);
    serve_unary(frontend, methods_, "CloseSession", close_session);
    serve_unary(frontend, methods_, "ListDevices", list_devices);
    serve_unary(frontend, methods_, "Free", free_ids);
    serve_unary(frontend, methods_, "Cancel", cancel);
    serve<ExecuteCall>(frontend, methods_, "ExecuteOp", execute_op);
    serve<StreamCall>(frontend, methods_, "Stream", Endpoint::serve);
    serve<FetchCall>(frontend, methods_, "Fetch", fetch);
    serve<TunnelCall>(frontend, methods_, "Tunnel", tunnel);
  }

 private:
  Methods methods_{*v1::Batch::descriptor(), "Worker"};
};

}  // namespace

std::unique_ptr<Service> make_worker_service() { return std::make_unique<WorkerService>(); }

}  // namespace opchain::daemon
