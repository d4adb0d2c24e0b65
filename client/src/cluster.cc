#include <opchain/cluster.h>

#include "client/src/cluster_state.h"
#include "core/text.h"

namespace opchain {
namespace {

using detail::Access;

// Those whose name starts with `prefix`.
std::vector<Device> devices_of(const std::vector<std::shared_ptr<detail::Link>>& links,
                               std::string_view prefix) {
  std::vector<Device> devices;
  for (const auto& link : links) {
    for (int index = 0; index < link->session().devices_size() && link->ended().ok(); ++index) {
      if (!link->session().devices(index).name().starts_with(prefix)) continue;
      devices.push_back(Access::device(link, static_cast<std::uint32_t>(index)));
    }
  }
  return devices;
}

}  // namespace

std::vector<Device> Cluster::devices() const { return devices_of(state_->links(), "cpu:"); }

std::vector<Device> Cluster::gpus() const { return devices_of(state_->links(), "cuda:"); }

std::vector<Drain> Cluster::draining() const {
  std::vector<Drain> drains;
  for (const auto& link : state_->links()) {
    const std::optional<detail::DrainNotice> notice = link->drain_notice();
    if (!notice) continue;
    Drain drain{link->address(), devices_of({link}, ""), std::nullopt};
    if (notice->deadline) {
      drain.time_left = std::chrono::floor<std::chrono::milliseconds>(
          std::max(*notice->deadline - Time::clock::now(), Duration()));
    }
    // It has none if the session has ended just now.
    if (!drain.devices.empty()) drains.push_back(std::move(drain));
  }
  return drains;
}

std::vector<Device> Cluster::add(const std::string& address) const {
  std::vector<detail::Route> routes = state_->routes_to({address});
  if (names_all_workers(address)) {
    std::erase_if(routes,
                  [&](const auto& route) { return state_->has_live_member_at(route.address); });
  }
  return devices_of(state_->add(routes), "cpu:");
}

void Cluster::remove(const std::string& address) const { state_->remove(address); }

Tensor Cluster::lookup(const std::string& name) const {
  for (const Device& device : devices_of(state_->links(), "")) {
    Tensor tensor = device.lookup(name);
    try {
      tensor.dtype();
      return tensor;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNotFound) throw;
    }
  }
  throw failure(ErrorCode::kNotFound, "no worker has anything published as {}", quote(name))
      .error();
}

void Cluster::sync() const {
  state_->drain(state_->links());
  state_->take_failures().throw_if_failed();
}

void Cluster::close() const { state_->close(true).throw_if_failed(); }

void Cluster::abandon() const { state_->close(false).throw_if_failed(); }

Cluster connect(const std::vector<std::string>& addresses, const ConnectOptions& options) {
  auto state = detail::make_unforkable<detail::ClusterState>(options);
  state->add(state->routes_to(addresses));
  return Access::cluster(std::move(state));
}

Cluster launch(std::size_t workers, const LaunchOptions& options) {
  auto state = detail::make_unforkable<detail::ClusterState>(options.session);
  const std::vector<std::shared_ptr<detail::LaunchedWorker>> launched =
      detail::launch_workers(workers, options);
  // The environment's credentials are for other workers than these.
  std::shared_ptr<wire::Tls> tls;
  if (options.tcp && !options.session.credentials.empty()) {
    tls = wire::Tls::make(
        read_tls_files(options.session.credentials, TlsRole::kClient).value_or_throw());
  }
  std::vector<detail::Route> routes;
  routes.reserve(launched.size());
  for (const auto& worker : launched) {
    routes.push_back(
        {worker->address(), worker->token(), tls, [worker] { return worker->exited(); }});
  }
  state->adopt(launched);
  state->add(routes);
  return Access::cluster(std::move(state));
}

}  // namespace opchain
