#include "daemon/server/worker_status.h"

#include <unistd.h>

#include <ctime>

#include "core/text.h"
#include "daemon/server/data_plane.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/messages.h"
#include "proto/convert.h"

namespace opchain::daemon {
namespace {

const char* protection_of(const Config& config) {
  if (!config.tls) return "off";
  return config.mutual_tls ? "mutual" : "on";
}

void describe(const Worker::Place& place, v1::DeviceStatus& device) {
  encode(place, *device.mutable_info());
  device.set_used_bytes(place.memory->used_bytes());
  device.set_peak_bytes(place.memory->peak_bytes());
  device.set_pooled_bytes(place.memory->pooled_bytes());
  const KernelCounts kernels = place.device->kernel_counts();
  device.set_kernel_hits(kernels.hits);
  device.set_kernel_loads(kernels.loads);
  device.set_kernel_compiles(kernels.compiles);
  device.set_graph_replays(kernels.graph_replays);
  if (!place.lost.ok()) wire::encode(place.lost, *device.mutable_error());
}

}  // namespace

v1::WorkerStatus worker_status(Frontend& frontend) {
  v1::WorkerStatus status;
  Worker& worker = frontend.worker;
  status.set_worker(worker.name());
  status.set_version(OPCHAIN_VERSION);
  status.set_protocol_version(kProtocolVersion);
  status.set_incarnation(worker.incarnation());
  status.set_pid(::getpid());
  status.set_uptime_ms(milliseconds_between(frontend.started, frontend.loop.now()));
  status.set_serving(frontend.serving());
  status.set_stopping(frontend.stopping);
  frontend.drain.describe(*status.mutable_drain());
  status.set_refusals(frontend.gate.refusals());
  status.set_tls(protection_of(frontend.config));
  status.set_cpu_ms(std::clock() / (CLOCKS_PER_SEC / 1000));
  status.set_threads(frontend.config.threads);
  status.set_cuda(printable(frontend.config.cuda));
  for (const Address& address : frontend.config.listen) {
    status.add_listeners(printable(to_string(address)));
  }
  status.set_data_dir(printable(frontend.config.data_dir.native()));
  status.set_kernel_cache(printable(frontend.config.kernel_cache.native()));
  for (const Worker::Place& place : worker.places()) {
    const std::uint64_t window_bytes = frontend.plane.peers.window_bytes(status.devices_size());
    v1::DeviceStatus& device = *status.add_devices();
    describe(place, device);
    device.set_ipc_bytes(window_bytes);
  }
  status.set_sessions(worker.sessions().size());
  for (const auto& [number, session] : worker.sessions()) {
    status.set_objects(status.objects() + session->objects().size());
    status.set_chains(status.chains() + session->chains().size());
    status.set_queued_ops(status.queued_ops() + session->queued_ops());
  }
  status.set_published(worker.catalog().size());
  status.set_ended_ops(worker.counters().ended_ops);
  status.set_failed_ops(worker.counters().failed_ops);
  status.set_in_place_ops(worker.counters().in_place_ops);
  status.set_fused_ops(worker.counters().fused_ops);
  status.set_plans(worker.counters().plans);
  status.set_sent_bytes(worker.counters().sent_bytes);
  status.set_received_bytes(worker.counters().received_bytes);
  encode(worker.custom_ops(), *status.mutable_custom_ops());
  return status;
}

v1::SessionInfo session_info(const Frontend& frontend, const Session& session) {
  const Time now = frontend.loop.now();
  v1::SessionInfo info;
  info.set_number(session.number());
  encode(session.options().client, *info.mutable_client());
  const Endpoint& endpoint = *frontend.numbered.at(session.number());
  info.set_connected(endpoint.connected());
  info.set_shared_memory(endpoint.shares_memory());
  info.set_age_ms(milliseconds_between(session.opened(), now));
  info.set_lease_ms(session.options().lease / std::chrono::milliseconds(1));
  info.set_lease_left_ms(milliseconds_between(now, session.lease_end()));
  info.set_objects(session.objects().size());
  info.set_chains(session.chains().size());
  info.set_queued_ops(session.queued_ops());
  info.set_used_bytes(session.used_bytes());
  info.set_quota_bytes(session.options().quota_bytes);
  info.set_owner(session.options().caller.name);
  info.set_ended_ops(session.ended_ops());
  return info;
}

}  // namespace opchain::daemon
