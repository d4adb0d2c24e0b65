// opchainctl session list|close
#include "client/ctl/commands.h"
#include "client/ctl/records.h"
#include "client/ctl/workers.h"

namespace opchain::ctl {
namespace {

Record describe(Field address, const v1::SessionInfo& session) {
  return {
      std::move(address),
      {"session", "Session", count_value(session.number())},
      {"connected", "Connected", flag_value(session.connected())},
      {"shared_memory", "", flag_value(session.shared_memory())},
      {"age_ms", "Age", duration_value(session.age_ms())},
      {"lease_ms", "", duration_value(session.lease_ms()), Shown::kInJson},
      {"lease_left_ms", "Lease left", duration_value(session.lease_left_ms())},
      {"objects", "Objects", count_value(session.objects())},
      {"chains", "", count_value(session.chains()), Shown::kInJson},
      {"queued_ops", "Queued ops", count_value(session.queued_ops())},
      {"used_bytes", "Used", bytes_value(session.used_bytes())},
      {"quota_bytes", "Quota", bytes_value(session.quota_bytes())},
      {"owner", "Owner", name_value(session.owner())},
      {"client", "Job", job_value(session.client())},
  };
}

}  // namespace

void list_sessions(const GlobalOptions& global, Printer& printer) {
  Workers workers(global);
  std::vector<Record> rows;
  for (const auto& [address, response] : workers.ask_all(printer, &AdminClient::list_sessions)) {
    if (!response.ok()) continue;
    for (const v1::SessionInfo& session : response->sessions()) {
      rows.push_back(describe(workers.address_field(address), session));
    }
  }
  printer.table("sessions", std::move(rows), "No sessions.");
}

void close_session(const GlobalOptions& global, std::uint64_t number, Printer& printer) {
  const Workers workers(global);
  const AdminClient& worker = workers.only();
  worker.end_session(number);
  printer.summary("session", {Record{workers.address_field(worker.address()),
                                     {"session", "", count_value(number)}},
                              fmt::format("Closed session {} on {}.", number, worker.address())});
}

}  // namespace opchain::ctl
