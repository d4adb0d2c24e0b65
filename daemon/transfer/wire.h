// The network, as a staged transfer sees it.
#pragma once

#include <functional>
#include <span>

#include "core/status.h"

namespace opchain::daemon {

// An ordered stream of bytes that carries one transfer, one call at a time. Each `done` is called
// exactly once, on the staging loop's thread, and never within the call that it was given to.
class Wire {
 public:
  using Done = std::function<void(Status)>;

  // All of `bytes`, which the wire uses until `done`.
  virtual void write(std::span<const std::byte> bytes, Done done) = 0;
  virtual void read(std::span<std::byte> bytes, Done done) = 0;
  // Until the sender has signalled that it is ready, by sending the next byte. It takes none.
  virtual void await_sender(Done done) = 0;
  // Makes the call that is under way, and any later one, fail soon.
  virtual void sever() = 0;

 protected:
  ~Wire() = default;
};

}  // namespace opchain::daemon
