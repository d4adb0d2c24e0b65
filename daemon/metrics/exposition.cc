#include "daemon/metrics/exposition.h"

#include <prometheus/text_serializer.h>

#include <algorithm>

#include "core/system/resources.h"
#include "core/text.h"

namespace opchain::daemon {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricType;

// Gathers samples in any order into their families, which the format wants in one piece.
class Page {
 public:
  void gauge(std::string_view name, std::string_view help, auto value, Labels labels = {}) {
    add(MetricType::Gauge, name, help, std::move(labels)).gauge.value = static_cast<double>(value);
  }
  void counter(std::string_view name, std::string_view help, auto value, Labels labels = {}) {
    add(MetricType::Counter, name, help, std::move(labels)).counter.value =
        static_cast<double>(value);
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& add(MetricType type, std::string_view name, std::string_view help,
                                Labels labels) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      family = families_.insert(family, {std::string(name), std::string(help), type, {}});
    }
    // The serializer escapes only what its own syntax needs.
    for (auto& label : labels) label.value = printable(label.value);
    prometheus::ClientMetric& sample = family->metric.emplace_back();
    sample.label = std::move(labels);
    return sample;
  }

  std::vector<prometheus::MetricFamily> families_;
};

std::int64_t unix_seconds(std::chrono::system_clock::time_point time) {
  return time.time_since_epoch() / std::chrono::seconds(1);
}

void add_state(Page& page, const Figures& figures) {
  const v1::WorkerStatus& status = figures.status;
  page.gauge("opchain_worker_info", "The worker's name and version.", 1,
             {{"worker", status.worker()}, {"version", status.version()}, {"tls", status.tls()}});
  page.gauge("opchain_serving", "Whether the health service says SERVING.", status.serving());
  page.gauge("opchain_draining", "Whether the worker is being drained.", status.drain().draining());
  page.gauge("opchain_compute_threads", "Threads that run CPU kernels.", status.threads());
  page.counter("opchain_refusals_total", "Calls and connections refused for their credentials.",
               status.refusals());
  if (figures.certificate_expiry) {
    page.gauge("opchain_certificate_expiry_timestamp_seconds",
               "When the worker's certificate expires.", unix_seconds(*figures.certificate_expiry));
  }
}

void add_work(Page& page, const v1::WorkerStatus& status) {
  page.gauge("opchain_sessions", "Open sessions.", status.sessions());
  page.gauge("opchain_objects", "Objects in all sessions.", status.objects());
  page.gauge("opchain_published_objects", "Published names.", status.published());
  page.gauge("opchain_chains", "Chains in all sessions.", status.chains());
  page.gauge("opchain_queued_ops", "Ops that have arrived and not ended.", status.queued_ops());
  page.counter("opchain_ended_ops_total", "Ops that have ended in any way.", status.ended_ops());
  page.counter("opchain_failed_ops_total", "Ops that have failed.", status.failed_ops());
  page.counter("opchain_fused_ops_total", "Ops that ran in a kernel for several.",
               status.fused_ops());
  page.counter("opchain_in_place_ops_total", "Ops that reused an input's memory.",
               status.in_place_ops());
  page.counter("opchain_plans_total", "Graphs that were fused and laid out.", status.plans());
  page.counter("opchain_sent_bytes_total", "Tensor data sent to clients and peers.",
               status.sent_bytes());
  page.counter("opchain_received_bytes_total", "Tensor data received from clients and peers.",
               status.received_bytes());
}

void add_device(Page& page, const v1::DeviceStatus& device) {
  const std::string& name = device.info().name();
  const Labels labels = {{"device", name}};
  page.gauge("opchain_device_info", "The device's hardware and code path.", 1,
             {{"device", name}, {"description", device.info().description()}});
  page.gauge("opchain_device_lost", "Whether the device has failed for good.", device.has_error(),
             labels);
  page.gauge("opchain_memory_used_bytes", "Memory that tensors hold.", device.used_bytes(), labels);
  page.gauge("opchain_memory_peak_bytes", "The most that tensors have held.", device.peak_bytes(),
             labels);
  page.gauge("opchain_memory_pooled_bytes", "Memory that is freed and kept for reuse.",
             device.pooled_bytes(), labels);
  page.gauge("opchain_memory_limit_bytes", "The most that tensors may hold.",
             device.info().memory_limit_bytes(), labels);
  for (const auto& [source, count] :
       {std::pair("memory", device.kernel_hits()), std::pair("disk", device.kernel_loads()),
        std::pair("compiler", device.kernel_compiles())}) {
    page.counter("opchain_kernel_lookups_total", "Kernels asked for, by where they came from.",
                 count, {{"device", name}, {"source", source}});
  }
  page.counter("opchain_graph_replays_total", "Runs of kernels launched as one CUDA graph.",
               device.graph_replays(), labels);
  page.counter("opchain_ipc_received_bytes_total", "Tensor data received by CUDA IPC.",
               device.ipc_bytes(), labels);
}

void add_token(Page& page, const Figures::TokenUse& use) {
  const Labels labels = {{"device", use.device}, {"token", use.token}};
  page.gauge("opchain_token_memory_used_bytes", "Memory held under the token of that name.",
             use.used_bytes, labels);
  if (use.quota_bytes == SIZE_MAX) return;
  page.gauge("opchain_token_memory_quota_bytes", "The quota of the token of that name.",
             use.quota_bytes, labels);
}

// By the names that every Prometheus client gives them.
void add_process(Page& page, const Figures& figures) {
  page.gauge("process_start_time_seconds", "When the worker started.",
             unix_seconds(figures.started));
  page.counter("process_cpu_seconds_total", "User and system processor time.",
               static_cast<double>(figures.status.cpu_ms()) / 1000);
  const std::optional<ProcessUse> use = process_use();
  if (!use) return;
  page.gauge("process_resident_memory_bytes", "Resident memory.", use->resident_bytes);
  page.gauge("process_open_fds", "Open file descriptors.", use->descriptors);
  page.gauge("process_max_fds", "The limit on file descriptors.", use->max_descriptors);
}

}  // namespace

std::string expose(const Figures& figures) {
  Page page;
  add_state(page, figures);
  add_work(page, figures.status);
  for (const v1::DeviceStatus& device : figures.status.devices()) add_device(page, device);
  for (const Figures::TokenUse& use : figures.tokens) add_token(page, use);
  add_process(page, figures);
  return page.text();
}

}  // namespace opchain::daemon
