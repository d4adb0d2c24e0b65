// How the runtime gets a tensor from another worker. All but copy() runs on the loop's thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "daemon/runtime/object.h"

namespace opchain::daemon {

// Destroying it cancels it. It holds the destination for as long as it may touch that.
class Download {
 public:
  virtual ~Download() = default;

  // Set when the peer has the tensor ready.
  virtual const std::optional<TensorSpec>& spec() const = 0;
  // After spec(): no data flows until this says where to.
  virtual void receive_into(const HeldTensor& destination) = 0;
  // Set at the end, which a failure may bring at any stage.
  virtual const std::optional<Status>& outcome() const = 0;
};

class Peers {
 public:
  // `changed` is called when spec() or outcome() has been set.
  virtual std::unique_ptr<Download> download(const Peer& peer, std::function<void()> changed) = 0;

  // Between two devices of this worker, of any size, as Stream::enqueue() does for an op. The
  // destination is dense. Either may still have ops at work in it. Their holder waits for `done`.
  // Any thread may call it, and host memory needs no storage.
  virtual void copy(const HeldTensor& source, const HeldTensor& destination,
                    const std::atomic<bool>& abandoned, Event& done) = 0;

 protected:
  ~Peers() = default;
};

}  // namespace opchain::daemon
