// What the handles of one Cluster share.
#pragma once

#include <opchain/cluster.h>

#include <mutex>
#include <stop_token>
#include <thread>

#include "client/src/flusher.h"
#include "client/src/fork.h"
#include "client/src/launched_worker.h"
#include "client/src/link.h"

namespace opchain::detail {

class ClusterState {
 public:
  explicit ClusterState(ConnectOptions options);
  ~ClusterState();

  // Opens sessions on all of them at once, or on none.
  std::vector<std::shared_ptr<Link>> add(const std::vector<Route>& routes);
  // With the identity that the cluster's options give. It waits for an all:NAME to resolve.
  std::vector<Route> routes_to(const std::vector<std::string>& addresses) const;
  bool has_live_member_at(const Address& address) const;
  // The workers stop when the cluster is closed.
  void adopt(std::vector<std::shared_ptr<LaunchedWorker>> workers);
  void remove(const std::string& address);

  // Lost ones included. Throws once the cluster is closed.
  std::vector<std::shared_ptr<Link>> links() const;
  // Waits for the work on `links`.
  void drain(const std::vector<std::shared_ptr<Link>>& links) const;
  Status take_failures() const { return context_->failures.take(0); }
  // Returns the failures that nobody has seen.
  Status close(bool finish_work);

 private:
  std::shared_ptr<Link> open(const Route& route, bool shares_host, const std::stop_token& stop,
                             bool retries = true);
  // Makes them members, or closes them all and throws. It needs `membership_mutex_`.
  void admit(const std::vector<std::shared_ptr<Link>>& added);
  void keep_rejoining(const std::stop_token& stop);
  void try_to_rejoin(const std::shared_ptr<Link>& lost, const std::stop_token& stop);

  const ConnectOptions options_;
  const std::string job_id_;
  const std::shared_ptr<Context> context_ = make_unforkable<Context>();
  const int exceptions_at_birth_ = std::uncaught_exceptions();
  wire::EventLoop loop_{std::make_unique<grpc::CompletionQueue>()};
  const std::unique_ptr<wire::Reactor> reactor_ = wire::Reactor::make();
  Flusher flusher_;

  // Held while sessions are opened or closed. A signal handler may close the cluster meanwhile.
  std::recursive_mutex membership_mutex_;
  std::vector<std::shared_ptr<LaunchedWorker>> launched_;

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Link>> links_;
  bool closed_ = false;

  std::jthread rejoiner_;
};

}  // namespace opchain::detail
