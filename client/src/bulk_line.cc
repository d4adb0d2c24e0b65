#include "client/src/bulk_line.h"

#include <algorithm>

#include "client/src/fork.h"
#include "core/streaming_copy.h"
#include "core/system/secrets.h"
#include "proto/convert.h"

namespace opchain::detail {
namespace {

// The worker leaves the bytes alone until the export is freed.
class View {
 public:
  View(std::shared_ptr<const std::byte> mapped, std::shared_ptr<TensorState> held)
      : mapped_(std::move(mapped)), held_(std::move(held)) {}
  ~View() {
    // A child that has been forked since may still be reading it, so it stays until the session
    // ends.
    if (forks() != forks_at_birth_) held_->id = 0;
  }

 private:
  std::shared_ptr<const std::byte> mapped_;
  std::shared_ptr<TensorState> held_;
  const std::uint64_t forks_at_birth_ = forks();
};

// It stops early, and without a failure, if the download's scope has ended.
wire::Async<Status> take_bytes(wire::Incoming& incoming, Download& download) {
  const bool direct = download.destination != nullptr;
  const std::size_t most = direct ? 2 * kStreamingBytes : Limits::kChunkBytes;
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(direct ? 0 : most);
  const std::size_t first = download.offset;
  for (std::size_t position = first; position < download.end;) {
    if (!download.scope.check().ok()) co_return Status();
    const std::span<std::byte> piece(
        direct ? download.destination + (position - first) : buffer.get(),
        std::min(most, download.end - position));
    const Status status = co_await incoming.read(piece);
    if (!status.ok()) co_return status;
    position += piece.size();
    if (download.moved_bytes != nullptr) *download.moved_bytes = position;
    if (direct) continue;
    download.receive(piece);
    download.offset = position;
  }
  download.offset = download.end;
  co_return Status();
}

}  // namespace

BulkRoute bulk_route(const v1::OpenSessionResponse& session, const std::string& address) {
  const Result<Address> listener = parse_address(address);
  const v1::BulkEndpoints& bulk = session.bulk();
  if (!listener.ok()) return {};
  const Address beside = bulk_address(*listener);
  if (listener->is_unix()) {
    return bulk.paths() ? BulkRoute{bulk.shared_memory() ? beside.path : "", to_string(beside)}
                        : BulkRoute();
  }
  if (!std::ranges::contains(bulk.ports(), listener->port)) return {};
  return {bulk.local(), to_string(beside)};
}

void Put::cancel() {
  cancelled = true;
  if (call != nullptr) call->pipe().sever();
}

wire::Async<Status> BulkLine::ask(wire::PipePool::Call& call, v1::BulkRequest& request,
                                  v1::BulkReply& reply) {
  // A connection can die without a word while the session's lives on.
  request.set_patience_ms(session_.terms().lease_ms());
  call.patience = std::chrono::milliseconds(request.patience_ms());
  if (call.is_new) {
    const Id id = ++admissions_;
    const Ticket ticket{session_.number(), id,
                        ticket_proof(session_.session() + kAdmissionKeySuffix, id),
                        session_.incarnation()};
    wire::encode(ticket, *request.mutable_admission());
  }
  return call.ask(request, reply);
}

wire::Async<std::optional<Status>> BulkLine::get(Download& download) {
  const std::unique_ptr<wire::PipePool::Call> call = co_await pool_.open(route_);
  if (call == nullptr) co_return std::nullopt;
  v1::BulkRequest request;
  request.set_kind(v1::BulkRequest::GET);
  request.set_id(download.source->id);
  request.set_offset(download.offset);
  request.set_length(download.end - download.offset);
  request.set_keep(download.adopt != nullptr);
  v1::BulkReply reply;
  Status status = co_await ask(*call, request, reply);
  // Whatever the worker has against it, it will say again.
  if (!status.ok() || reply.has_error()) co_return std::nullopt;
  wire::Incoming incoming(*call);
  if (!incoming.open(reply, request.length()).ok()) co_return std::nullopt;

  if (download.adopt && reply.loan().kept()) {
    download.adopt(
        {std::make_shared<View>(incoming.lent(), download.source), incoming.lent().get()});
  } else {
    status = co_await take_bytes(incoming, download);
    if (!status.ok()) co_return std::nullopt;
    if (download.offset < download.end) co_return download.scope.check();
  }
  status = co_await incoming.close();
  call->finished = status.ok();
  co_return Status();
}

wire::Async<Put::Ending> BulkLine::put(Put& put) {
  put.call = co_await pool_.open(route_);
  if (put.call == nullptr || put.cancelled) co_return Put::Ending::kDeclined;
  wire::PipePool::Call& call = *put.call;
  v1::BulkRequest request;
  request.set_kind(v1::BulkRequest::PUT);
  request.set_id(put.id);
  request.set_start_within_us(put.start_within.count());
  v1::BulkReply reply;
  Status status = co_await ask(call, request, reply);
  if (status.ok() && !reply.has_error()) {
    call.progress = &put.moved_bytes;
    status = co_await call.write_elements(put.source, 0, put.source.size());
    call.progress = nullptr;
    if (status.ok()) status = co_await call.receive(reply);
  }
  call.finished = status.ok();
  if (!status.ok()) co_return Put::Ending::kBroken;
  co_return reply.has_error() ? Put::Ending::kDeclined : Put::Ending::kDone;
}

wire::Async<std::optional<RingOffer>> BulkLine::offer_ring() {
  const std::unique_ptr<wire::PipePool::Call> call =
      co_await pool_.open_shared(route_, wire::MessageRing::kBytes);
  if (call == nullptr) co_return std::nullopt;
  v1::BulkRequest request;
  request.set_kind(v1::BulkRequest::OFFER);
  v1::BulkReply reply;
  const Status status = co_await ask(*call, request, reply);
  if (!status.ok() || reply.has_error()) co_return std::nullopt;
  co_return RingOffer{request.admission().id(),
                      std::make_shared<wire::MessageRing>(*call->pipe().rings())};
}

}  // namespace opchain::detail
