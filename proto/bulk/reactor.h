// The thread that bulk data moves on, beside the one that serves gRPC.
#pragma once

#include <memory>
#include <semaphore>

#include "core/status.h"
#include "core/system/address.h"
#include "core/system/descriptor.h"
#include "proto/task.h"

namespace opchain::wire {

inline constexpr Duration kForever = Duration::max();

// Its thread starts when there is first work for it. Destroying it drops what is still to be
// called.
class Reactor : public Loop {
 public:
  static std::unique_ptr<Reactor> make();
  virtual ~Reactor() = default;

  // From any thread. Calls `done` on the reactor's when the socket has one of these poll() events
  // or has been shut down, or with false when `patience` has passed. The socket may be closed at
  // once.
  virtual void when_ready(int socket, short events, Duration patience,
                          std::function<void(bool)> done) = 0;
  // The same for a new non-blocking socket, without Nagle's delay. A path may be abstract.
  virtual void when_connected(const Address& address, Duration patience,
                              std::function<void(Result<Descriptor>)> done) = 0;

  // From any thread. Every such wait, now or later, ends as if its patience had passed.
  virtual void lose_patience() = 0;

  // The two for a coroutine, which goes on on the reactor's thread.
  Async<bool> ready(int socket, short events, Duration patience);
  Async<Result<Descriptor>> connect(Address address, Duration patience);

  // For SharedCopy, so that a reactor has at most one thread to help it.
  std::binary_semaphore copy_helper{1};
};

}  // namespace opchain::wire
