#include "daemon/transfer/windows.h"

#include "core/task_threads.h"
#include "daemon/transfer/arrival.h"

namespace opchain::daemon {
namespace {

using v1::BulkRequest;
using wire::Async;

// The source fills one half while the target empties the other.
constexpr std::size_t kHalves = 2;
constexpr std::size_t kHalfBytes = Limits::kIpcWindowBytes / kHalves;

// What one end of a connection has made or mapped, by its own device and the source's GPU. The
// target keeps a null for one that it couldn't map, and doesn't ask again.
using Windows = std::map<std::pair<const Copier*, std::string>, std::unique_ptr<Window>>;

Windows& windows_of(wire::Pipe& pipe) {
  if (pipe.attachment() == nullptr) pipe.attachment() = std::make_shared<Windows>();
  return *static_cast<Windows*>(pipe.attachment().get());
}

std::byte* half_for(const Window& window, std::size_t piece) {
  return window.data() + (piece % kHalves * kHalfBytes);
}

Status out_of_turn() { return wire::broken("it sent a message out of turn"); }

Async<Status> say(wire::Conversation& conversation, BulkRequest::Kind kind) {
  BulkRequest request;
  request.set_kind(kind);
  co_return co_await conversation.send(request);
}

Async<Status> announce(wire::Conversation& conversation, std::size_t bytes) {
  v1::BulkReply reply;
  reply.set_window(bytes);
  co_return co_await conversation.send(reply);
}

Async<Status> await_half(wire::Conversation& conversation) {
  BulkRequest request;
  const Status status = co_await conversation.receive(request);
  co_return status.ok() && request.kind() != BulkRequest::RETURN ? out_of_turn() : status;
}

// Answers a MAP.
Async<Status> lend(Copier& copier, wire::Conversation& conversation,
                   std::unique_ptr<Window>& window) {
  if (window == nullptr) {
    Arrival cleared(conversation.reactor());
    window = copier.make_window(cleared);
    Status status;
    if (window != nullptr) status = co_await cleared.wait();
    if (!status.ok()) window = nullptr;
  }
  const Descriptor file(window == nullptr ? -1 : window->share());
  const bool lent = file && conversation.pipe().pass_file(file.get());
  co_return co_await announce(conversation, lent ? Limits::kIpcWindowBytes : 0);
}

// A source that has no window to give may have one the next time.
Async<Status> borrow(Copier& copier, wire::Conversation& conversation, const std::string& gpu) {
  v1::BulkReply reply;
  Status status = co_await say(conversation, BulkRequest::MAP);
  if (status.ok()) status = co_await conversation.receive(reply);
  if (!status.ok() || reply.window() == 0) co_return status;
  const Descriptor file = conversation.pipe().take_file();
  const bool fits = file && reply.window() == Limits::kIpcWindowBytes;
  std::unique_ptr<Window>& window = windows_of(conversation.pipe())[{&copier, gpu}];
  if (!fits) co_return status;
  // Mapping may wait for the GPU.
  Arrival mapped(conversation.reactor());
  TaskThreads mapper(1);
  mapper.submit([&] {
    window = copier.map_window(file.get());
    mapped.signal({});
  });
  status = co_await mapped.wait();
  co_return status;
}

}  // namespace

bool offers_window(const Carrier& carrier, const wire::Pipe& pipe, const BulkRequest& request,
                   const HeldTensor& source) {
  const Copier* const copier = carrier.copier(source.device);
  return request.takes_window() && request.has_ticket() && request.offset() == 0 &&
         request.length() == 0 && pipe.channel() == Channel::kShm && source.view.size() > 0 &&
         copier != nullptr && !copier->identity().empty();
}

Async<Result<bool>> send_through_window(Copier& copier, wire::Conversation& conversation,
                                        const TensorView& source) {
  std::unique_ptr<Window>& window = windows_of(conversation.pipe())[{&copier, std::string()}];
  BulkRequest choice;
  Status status = co_await conversation.receive(choice);
  if (status.ok() && choice.kind() == BulkRequest::MAP) {
    const bool is_new = window == nullptr;
    status = co_await lend(copier, conversation, window);
    if (status.ok()) status = co_await conversation.receive(choice);
    if (is_new && choice.kind() != BulkRequest::WINDOW) window = nullptr;
  }
  if (!status.ok()) co_return status;
  if (choice.kind() == BulkRequest::STREAM) co_return false;
  if (choice.kind() != BulkRequest::WINDOW || window == nullptr) co_return out_of_turn();

  const std::size_t item = item_size(source.dtype);
  const auto fit = static_cast<std::int64_t>(kHalfBytes / item);
  std::size_t sent = 0;
  std::size_t returned = 0;
  for (std::int64_t first = 0; status.ok() && (first < source.size() || returned < sent);) {
    if (first == source.size() || sent - returned == kHalves) {
      status = co_await await_half(conversation);
      ++returned;
      continue;
    }
    const std::int64_t count = std::min(fit, source.size() - first);
    Arrival filled(conversation.reactor());
    copier.across(source, first, count, copier, half_for(*window, sent++), filled);
    status = co_await filled.wait();
    if (status.ok()) status = co_await announce(conversation, count * item);
    first += count;
  }
  if (!status.ok()) co_return status;
  co_return true;
}

Async<Result<bool>> receive_through_window(Copier* copier, wire::Conversation& conversation,
                                           const std::string& gpu, const TensorView& destination) {
  Windows& windows = windows_of(conversation.pipe());
  const Windows::key_type key(copier, gpu);
  Status status;
  const Window* window = nullptr;
  // Only staging looks at the bytes, and a peer's bools can't be trusted to be 0 or 1.
  if (copier != nullptr && destination.dtype != DType::kBool) {
    if (!windows.contains(key) && copier->reaches(gpu)) {
      status = co_await borrow(*copier, conversation, gpu);
    }
    if (const auto found = windows.find(key); found != windows.end()) window = found->second.get();
  }
  const BulkRequest::Kind way = window == nullptr ? BulkRequest::STREAM : BulkRequest::WINDOW;
  if (status.ok()) status = co_await say(conversation, way);
  if (!status.ok()) co_return status;
  if (window == nullptr) co_return false;

  v1::BulkReply reply;
  for (std::size_t piece = 0; piece * kHalfBytes < destination.bytes(); ++piece) {
    const std::size_t offset = piece * kHalfBytes;
    const auto bytes =
        static_cast<std::int64_t>(std::min(kHalfBytes, destination.bytes() - offset));
    status = co_await conversation.receive(reply);
    if (!status.ok()) co_return status;
    if (std::cmp_not_equal(reply.window(), bytes)) co_return out_of_turn();

    const TensorView half = dense_view({DType::kUInt8, Dims(1, bytes)}, half_for(*window, piece));
    Arrival emptied(conversation.reactor());
    copier->across(half, 0, bytes, *copier, destination.data + offset, emptied);
    status = co_await emptied.wait();
    if (status.ok()) status = co_await say(conversation, BulkRequest::RETURN);
    if (!status.ok()) co_return status;
  }
  co_return true;
}

}  // namespace opchain::daemon
