// A Link's large tensors: over a bulk connection if there is one, and else in gRPC's chunks.
#include "client/src/caller.h"
#include "client/src/link.h"
#include "opchain/v1/worker.grpc.pb.h"
#include "proto/channel.h"
#include "proto/convert.h"

namespace opchain::detail {

Status Link::begin_transfer(bool in_bulk) {
  const std::lock_guard lock(mutex_);
  if (!ended_.ok()) return ended_;
  ++transfers_under_way_;
  bulk_used_ = bulk_used_ || in_bulk;
  return {};
}

void Link::end_transfer() {
  const std::lock_guard lock(mutex_);
  --transfers_under_way_;
  changed_.notify_all();
}

void Link::sever_bulk() {
  const std::lock_guard lock(mutex_);
  if (!bulk_used_) return;
  ++transfers_under_way_;
  reactor_.post([self = shared_from_this(), for_good = !ended_.ok()] {
    for_good ? self->bulk_.pool().close() : self->bulk_.pool().sever();
    self->end_transfer();
  });
}

Put::Ending Link::put(const std::shared_ptr<Put>& put) {
  if (!bulk_.exists() || !begin_transfer(true).ok()) return Put::Ending::kDeclined;
  std::promise<Put::Ending> promise;
  std::future<Put::Ending> ending = promise.get_future();
  run_put(put, std::move(promise));
  const ChainOwner& owner = ChainOwner::current();
  const auto attempt = [&](Duration slice) {
    constexpr Duration kScopeCheck = std::chrono::milliseconds(50);
    return ending.wait_for(std::min(slice, kScopeCheck)) == std::future_status::ready ||
           Time::clock::now() >= owner.end();
  };
  try {
    wait_until(attempt, [&] { return Progress{put->moved_bytes, put->source.bytes()}; });
    owner.time_left_us(context_->failures);
  } catch (...) {
    // The caller's memory mustn't be read once this returns.
    if (!begin_transfer(true).ok()) {
      ending.wait();
      throw;
    }
    std::packaged_task<void()> cancel([put] { put->cancel(); });
    const std::future<void> cancelled = cancel.get_future();
    reactor_.post(std::move(cancel));
    cancelled.wait();
    end_transfer();
    throw;
  }
  return ending.get();
}

wire::Detached Link::run_put(std::shared_ptr<Put> put, std::promise<Put::Ending> ending) {
  const std::shared_ptr<Link> alive = shared_from_this();
  co_await wire::GoTo(reactor_);
  const Put::Ending result = co_await bulk_.put(*put);
  put->call = nullptr;
  ending.set_value(result);
  end_transfer();
}

void Link::download(Download download) {
  const bool in_bulk = bulk_.exists() && download.end - download.offset >= Limits::kMinBulkBytes;
  if (const Status reason = begin_transfer(in_bulk); !reason.ok()) return download.done(reason);
  Outstanding::Claim claim = transfers_.begin(download.scope.label);
  run_download(std::move(download), std::move(claim), in_bulk);
}

wire::Detached Link::run_download(Download download, Outstanding::Claim claim, bool in_bulk) {
  const std::shared_ptr<Link> alive = shared_from_this();
  std::optional<Status> status;
  if (in_bulk) {
    co_await wire::GoTo(reactor_);
    status = co_await bulk_.get(download);
  }
  if (!status) {
    co_await wire::GoTo(loop_);
    status = co_await fetch_chunks(download);
  }
  // First, so that whatever the program does next finds the memory free.
  download.source = nullptr;
  download.done(*status);
  download = {};
  claim.reset();
  end_transfer();
}

// Through broken connections.
wire::Async<Status> Link::fetch_chunks(Download& download) {
  v1::FetchRequest request;
  request.set_session(session_.session());
  request.set_id(download.source->id);
  const std::size_t item = item_size(download.source->spec.dtype);
  v1::Chunk chunk;
  wire::Step step;
  Timer timer;

  Status status;
  for (auto retry = kFirstRetry; status.ok() && download.offset < download.end;
       retry = std::min(2 * retry, kSlowestRetry)) {
    if (status = ended(); !status.ok()) break;
    request.set_offset(download.offset);
    request.set_length(download.end - download.offset);
    grpc::ClientContext call;
    wire::authorize(call, route_.token);
    calls_.insert(&call);
    v1::Worker::Stub stub(connection_->channel());
    const auto reader = stub.AsyncFetch(&call, request, loop_.queue(), step.begin());
    co_await step;
    while (status.ok()) {
      reader->Read(&chunk, step.begin());
      const bool arrived = co_await step;
      if (!arrived) break;
      silent_beats_ = 0;
      const auto bytes = std::as_bytes(std::span(chunk.data()));
      if (chunk.has_error()) {
        status = wire::decode(chunk.error());
      } else if (bytes.size() > download.end - download.offset || bytes.size() % item != 0) {
        status = failure(ErrorCode::kInternal, "worker {} sent a bad chunk", session_.worker());
      } else if (!bytes.empty()) {
        download.receive(bytes);
        download.offset += bytes.size();
        if (download.moved_bytes != nullptr) *download.moved_bytes = download.offset;
        retry = kFirstRetry;
        if (download.offset < download.end) status = download.scope.check();
      }
    }
    if (!status.ok()) call.TryCancel();
    grpc::Status ending;
    reader->Finish(&ending, step.begin());
    co_await step;
    calls_.erase(&call);

    // If the session is gone, the stream is about to learn why.
    const Status why = wire::call_status(ending, call, address_);
    if (is_verdict(why) && why.code() != ErrorCode::kSessionClosed) status = why;
    if (status.ok() && download.offset < download.end) co_await pause(step, timer, retry);
  }
  co_return status;
}

}  // namespace opchain::detail
