// opchainctl status
#include "client/ctl/commands.h"
#include "client/ctl/records.h"
#include "client/ctl/workers.h"

namespace opchain::ctl {
namespace {

Record describe(const v1::WorkerStatus& worker) {
  using enum Shown;
  Value::List listeners;
  for (const std::string& listener : worker.listeners()) listeners.push_back(text_value(listener));
  Value::List custom_ops;
  for (const v1::CustomOpInfo& op : worker.custom_ops()) {
    custom_ops.push_back(text_value(op.name()));
  }
  Value kernel_cache = text_value(worker.kernel_cache());
  if (worker.kernel_cache().empty()) kernel_cache.text = "none";
  const auto if_known = [&](const Value& value) {
    return predates_figures(worker) ? Value{} : value;
  };
  return ctl::describe(worker.drain()) +
         Record{
             {"name", "Name", name_value(worker.worker())},
             {"version", "Version", text_value(worker.version())},
             {"protocol_version", "Protocol", count_value(worker.protocol_version()), kInDetails},
             {"incarnation", "", count_value(worker.incarnation()), kInJson},
             {"pid", "Pid", count_value(worker.pid()), kInDetails},
             {"uptime_ms", "Uptime", duration_value(worker.uptime_ms())},
             {"listeners", "Listeners", list_value(listeners), kInDetails},
             {"tls", "TLS", text_value(predates_figures(worker) ? "off" : worker.tls())},
             {"refusals", "Refusals", if_known(count_value(worker.refusals())), kInDetails},
             {"threads", "Threads", if_known(count_value(worker.threads())), kInDetails},
             {"cpu_ms", "CPU time", if_known(duration_value(worker.cpu_ms())), kInDetails},
             {"received_bytes", "Received", if_known(bytes_value(worker.received_bytes())),
              kInDetails},
             {"sent_bytes", "Sent", if_known(bytes_value(worker.sent_bytes())), kInDetails},
             {"data_dir", "Data dir", text_value(worker.data_dir()), kInDetails},
             {"kernel_cache", "Kernel cache", kernel_cache, kInDetails},
             {"cuda", "CUDA", text_value(worker.cuda()), kInDetails},
             {"sessions", "Sessions", count_value(worker.sessions())},
             {"objects", "Objects", count_value(worker.objects())},
             {"published", "Published", count_value(worker.published())},
             {"chains", "Chains", count_value(worker.chains()), kInDetails},
             {"queued_ops", "Queued ops", count_value(worker.queued_ops())},
             {"ended_ops", "Ended ops", count_value(worker.ended_ops()), kInDetails},
             {"failed_ops", "Failed ops", count_value(worker.failed_ops())},
             {"in_place_ops", "In-place ops", count_value(worker.in_place_ops()), kInDetails},
             {"fused_ops", "Fused ops", count_value(worker.fused_ops()), kInDetails},
             {"plans", "Graph plans", count_value(worker.plans()), kInDetails},
             {"custom_ops", "Custom ops", list_value(custom_ops), kInDetails},
         };
}

// A worker that didn't answer keeps its row, and all its keys.
Record describe(const Answer<v1::WorkerStatus>& answer) {
  Record record = {{"address", "Address", text_value(answer.address)},
                   {"state", "State", text_value(state_of(answer.response))}};
  for (Field& field : describe(answer.response.ok() ? *answer.response : v1::WorkerStatus())) {
    if (!answer.response.ok()) field.value = {};
    record.push_back(std::move(field));
  }
  return record;
}

Record describe(Field address, const v1::DeviceStatus& device) {
  return {
      std::move(address),
      {"name", "Device", text_value(device.info().name())},
      {"used_bytes", "Used", bytes_value(device.used_bytes())},
      {"peak_bytes", "Peak", bytes_value(device.peak_bytes())},
      {"pooled_bytes", "Pooled", bytes_value(device.pooled_bytes())},
      {"limit_bytes", "Limit", bytes_value(device.info().memory_limit_bytes())},
      {"kernel_hits", "Kernel hits", count_value(device.kernel_hits())},
      {"kernel_loads", "Loads", count_value(device.kernel_loads())},
      {"kernel_compiles", "Compiles", count_value(device.kernel_compiles())},
      {"graph_replays", "", count_value(device.graph_replays()), Shown::kInJson},
      {"ipc_bytes", "", count_value(device.ipc_bytes()), Shown::kInJson},
      {"error", "", text_value(device.error().message()), Shown::kInJson},
      {"description", "Description",
       text_value(device.has_error() ? device.error().message() : device.info().description())},
  };
}

Status check_serving(const Answer<v1::WorkerStatus>& answer) {
  const std::string state = state_of(answer.response);
  if (state == "serving") return {};
  const ErrorCode code = state == "degraded"   ? ErrorCode::kDeviceLost
                         : state == "draining" ? ErrorCode::kDraining
                                               : ErrorCode::kWorkerLost;
  return failure(code, "worker {} is {}", answer.address, state);
}

}  // namespace

void show_status(const GlobalOptions& global, bool check, Printer& printer) {
  Workers workers(global);
  std::vector<Record> rows;
  std::vector<Record> devices;
  for (const auto& answer : workers.ask_all(printer, &AdminClient::status)) {
    rows.push_back(describe(answer));
    if (!answer.response.ok()) continue;
    if (const Status serving = check_serving(answer); check && !serving.ok()) {
      printer.error(serving, answer.address, ExitCode::kNotServing);
    }
    for (const v1::DeviceStatus& device : answer.response->devices()) {
      devices.push_back(describe(workers.address_field(answer.address), device));
    }
  }
  printer.details_or_table("workers", std::move(rows));
  printer.table("devices", std::move(devices));
}

}  // namespace opchain::ctl
