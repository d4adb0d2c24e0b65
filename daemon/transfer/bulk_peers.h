// Transfers between workers over the best channel that reaches the source.
#pragma once

#include "core/system/secrets.h"
#include "daemon/runtime/peers.h"
#include "daemon/transfer/carrier.h"
#include "proto/bulk/dialer.h"

namespace opchain::daemon {

class GrpcPeers;

class BulkPeers final : public Peers {
 public:
  struct Setting {
    Loop& loop;
    wire::Reactor& reactor;
    Carrier& carrier;
    // For a source whose bulk endpoint is missing or out of reach.
    GrpcPeers& fallback;
    Channel best;
    // A transfer fails once its source has been silent for so long.
    std::chrono::milliseconds liveness;
    std::shared_ptr<wire::Tls> tls;
  };

  explicit BulkPeers(const Setting& setting)
      : setting_(setting),
        pool_(setting.reactor, setting.best, setting.tls, 2 * setting.liveness) {}

  std::unique_ptr<Download> download(const Peer& peer, std::function<void()> changed) override;
  void copy(const HeldTensor& source, const HeldTensor& destination,
            const std::atomic<bool>& abandoned, Event& done) override;

  // On the loop: what has come to that device through windows.
  std::uint64_t window_bytes(std::uint32_t device) const {
    const auto found = window_bytes_.find(device);
    return found == window_bytes_.end() ? 0 : found->second;
  }

  // Whether every transfer has wound up. Before destruction, the reactor must have stopped too.
  bool idle() const { return transfers_ == 0; }
  // On the reactor's thread.
  void close() { pool_.close(); }

 private:
  struct Transfer;
  class Handle;

  wire::Detached run(std::shared_ptr<Transfer> transfer, Peer peer);
  wire::Async<Status> pull(Transfer& transfer, const Peer& peer);

  const Setting setting_;
  const std::uint64_t identity_ = random_number();
  wire::PipePool pool_;
  std::size_t transfers_ = 0;
  std::map<std::uint32_t, std::uint64_t> window_bytes_;
};

}  // namespace opchain::daemon
