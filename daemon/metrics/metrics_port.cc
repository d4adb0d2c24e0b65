#include "daemon/metrics/metrics_port.h"

#include "daemon/metrics/exposition.h"
#include "daemon/metrics/http.h"
#include "daemon/server/data_plane.h"
#include "daemon/server/frontend.h"
#include "daemon/server/worker_status.h"
#include "proto/bulk/tls_pipe.h"

namespace opchain::daemon {

using wire::GoTo;

wire::Detached MetricsPort::serve(Frontend& frontend, Descriptor socket) {
  if (frontend.exiting) co_return;
  Lobby::Seat seat(frontend.plane.metrics_lobby, socket);
  const std::string peer = remote_address(socket.get());

  ++frontend.plane.connections;
  co_await GoTo(frontend.plane.reactor);
  const Status status = co_await converse(frontend, std::move(socket), peer);
  co_await GoTo(frontend.loop);
  --frontend.plane.connections;

  if (status.ok()) co_return;
  // Anything else is a connection that went away.
  if (status.code() == ErrorCode::kPermissionDenied) {
    static_cast<void>(frontend.gate.deny(peer, "a TLS handshake (" + status.message() + ")"));
  } else if (status.code() == ErrorCode::kInvalidArgument) {
    static_cast<void>(frontend.gate.deny(peer, status.message()));
  }
}

wire::Async<Status> MetricsPort::converse(Frontend& frontend, Descriptor socket,
                                          const std::string& peer) {
  wire::Reactor& reactor = frontend.plane.reactor;
  Result<std::unique_ptr<wire::Pipe>> pipe =
      co_await wire::accept_stream(reactor, std::move(socket), frontend.plane.tls, wire::kForever);
  if (!pipe.ok()) co_return pipe.status();
  wire::Conversation conversation(reactor, std::move(*pipe));

  const Result<HttpRequest> request = co_await read_request(conversation);
  std::string response;
  if (request.ok()) {
    response = co_await answer(frontend, *request, peer);
  } else if (request.status().code() == ErrorCode::kInvalidArgument) {
    response = http_response(HttpStatus::kBadRequest, request.status().message() + "\n");
  }
  static_cast<void>(co_await conversation.write(std::as_bytes(std::span(response))));
  co_return request.status();
}

wire::Async<std::string> MetricsPort::answer(Frontend& frontend, const HttpRequest& request,
                                             const std::string& peer) {
  if (request.path != "/metrics") {
    co_return http_response(HttpStatus::kNotFound, "there is only /metrics\n");
  }
  if (request.method != "GET") {
    co_return http_response(HttpStatus::kMethodNotAllowed, "there is only GET\n");
  }
  co_await GoTo(frontend.loop);
  std::optional<Figures> figures;
  if (frontend.gate.identify(request.authorization, peer).ok()) figures = read_figures(frontend);
  co_await GoTo(frontend.plane.reactor);
  if (!figures) {
    co_return http_response(
        HttpStatus::kUnauthorized,
        "send one of this worker's tokens as \"Authorization: Bearer TOKEN\"\n");
  }
  co_return http_response(HttpStatus::kOk, expose(*figures), kExpositionType);
}

Figures MetricsPort::read_figures(Frontend& frontend) const {
  Figures figures;
  figures.status = worker_status(frontend);
  figures.started = started_;
  if (frontend.plane.tls) figures.certificate_expiry = frontend.plane.tls->expiry();
  for (const Worker::Place& place : frontend.worker.places()) {
    for (const auto& [token, allowance] : place.memory->allowances()) {
      // Thousands of tokens may be configured, of which few are in use.
      if (allowance->used_bytes == 0) continue;
      figures.tokens.push_back(
          {place.device->name(), token, allowance->used_bytes, allowance->quota_bytes});
    }
  }
  return figures;
}

}  // namespace opchain::daemon
