#include "proto/connection.h"

#include <fcntl.h>
#include <grpc/support/sync.h>
#include <grpcpp/support/channel_arguments.h>
#include <sys/socket.h>

#include <mutex>

#include "core/system/descriptor.h"
#include "proto/channel.h"

// ChannelArguments::SetSocketMutator() is public, but the header with its argument's layout isn't
// installed.
struct grpc_socket_mutator {  // NOLINT(readability-identifier-naming)
  struct Methods {
    bool (*mutate)(int socket, grpc_socket_mutator* self);
    int (*compare)(grpc_socket_mutator* a, grpc_socket_mutator* b);
    void (*destroy)(grpc_socket_mutator* self);
    void* mutate_with_usage;
  };
  const Methods* methods;
  gpr_refcount references;
};

namespace opchain::wire {

struct Connection::Sockets {
  std::mutex mutex;
  // Null once no more may be opened.
  grpc::Channel* channel = nullptr;
  // A channel has one connection at a time. The copy keeps its number from being reused.
  Descriptor latest;

  // gRPC would go on dialling after a failure, and its state wouldn't show that.
  bool admit(int socket) {
    const std::lock_guard lock(mutex);
    if (channel == nullptr || channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      return false;
    }
    latest = Descriptor(::fcntl(socket, F_DUPFD_CLOEXEC, 0));
    return true;
  }
};

Connection::Connection(const Address& address, const std::shared_ptr<Tls>& tls)
    : sockets_(std::make_shared<Sockets>()) {
  struct Watcher : grpc_socket_mutator {
    std::weak_ptr<Sockets> sockets;
  };
  static constexpr grpc_socket_mutator::Methods kMethods = {
      [](int socket, grpc_socket_mutator* self) {
        const auto sockets = static_cast<Watcher*>(self)->sockets.lock();
        return sockets != nullptr && sockets->admit(socket);
      },
      [](grpc_socket_mutator* a, grpc_socket_mutator* b) {
        return std::less()(b, a) - std::less()(a, b);
      },
      [](grpc_socket_mutator* self) { delete static_cast<Watcher*>(self); },
      nullptr,
  };
  auto* const watcher = new Watcher{{&kMethods, {}}, sockets_};
  gpr_ref_init(&watcher->references, 1);
  grpc::ChannelArguments arguments;
  arguments.SetSocketMutator(watcher);
  channel_ = dial(address, tls, {}, arguments);
  const std::lock_guard lock(sockets_->mutex);
  sockets_->channel = channel_.get();
}

// gRPC 1.51 never closes a connection that becomes ready after its channel has gone, as one to a
// worker that was stopped does. So an attempt that is under way is first made to fail.
Connection::~Connection() {
  if (channel_ == nullptr) return;
  {
    const std::lock_guard lock(sockets_->mutex);
    sockets_->channel = nullptr;
    if (!sockets_->latest) return;
  }
  // It takes a millisecond. Slices are counted, as this process may itself be stopped meanwhile.
  constexpr std::chrono::milliseconds kSlice{20};
  for (int slices = 100; slices > 0; --slices) {
    // An idle channel may be just about to say that it is connecting, so it is made to try.
    const grpc_connectivity_state state = channel_->GetState(true);
    if (state == GRPC_CHANNEL_READY || state == GRPC_CHANNEL_TRANSIENT_FAILURE) return;
    sever();
    channel_->WaitForStateChange(state, std::chrono::system_clock::now() + kSlice);
  }
}

void Connection::sever() const {
  const std::lock_guard lock(sockets_->mutex);
  if (sockets_->latest) ::shutdown(sockets_->latest.get(), SHUT_RDWR);
}

}  // namespace opchain::wire
