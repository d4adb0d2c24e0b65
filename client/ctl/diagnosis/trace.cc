// opchainctl trace
#include <algorithm>
#include <csignal>

#include "client/ctl/deferred_signals.h"
#include "client/ctl/diagnosis/replacement.h"
#include "client/ctl/diagnosis/timeline.h"
#include "client/ctl/workers.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

void report(const std::vector<WorkerTrace>& traces, const TraceOptions& options, Printer& printer) {
  std::uint64_t events = 0;
  Value::List workers;
  std::vector<std::string> lines(1);
  for (const WorkerTrace& trace : traces) {
    events += trace.events;
    workers.push_back({Record{
        {"worker", "", text_value(trace.worker)},
        {"events", "", count_value(trace.events)},
        {"dropped", "", count_value(trace.dropped)},
        {"complete", "", flag_value(trace.failure.ok())},
        {"clock_error_ns", "", count_value(trace.uncertainty / std::chrono::nanoseconds(1))},
    }});
    if (trace.dropped == 0) continue;
    lines.push_back(fmt::format(
        "Worker {} reached its limit and dropped {}: use a shorter --duration, or --job.",
        trace.worker, counted(trace.dropped, "later event")));
  }
  lines[0] = fmt::format("Saved {} of {} to {}. Open it in Perfetto.", counted(events, "event"),
                         counted(traces.size(), "worker"), quote(options.path));
  printer.lines("trace",
                {Record{{"path", "", text_value(options.path)},
                        {"events", "", count_value(events)},
                        {"workers", "", {std::move(workers)}}}},
                lines);
}

}  // namespace

void record_trace(const GlobalOptions& global, const TraceOptions& trace, Printer& printer) {
  if (!is_utf8(trace.job)) throw Error(ErrorCode::kInvalidArgument, "--job must be valid UTF-8");
  const Workers workers(global);
  DeferredSignals signals;
  // A limit on file sizes is then an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  // First, so that a wrong path doesn't waste a recording.
  Replacement file(trace.path);

  const auto collect = [&](const AdminClient& worker) {
    return collect_trace(worker, trace, global.timeout, signals.arrived());
  };
  std::vector<WorkerTrace> traces;
  for (auto& [address, answer] : workers.ask_all(printer, collect)) {
    if (!answer.ok()) continue;
    if (!answer->failure.ok()) printer.error(answer->failure, address);
    const bool has_answered = answer->uncertainty != Duration::max();
    // One worker may have been given under two addresses.
    if (has_answered &&
        std::ranges::count(traces, answer->incarnation, &WorkerTrace::incarnation) == 0) {
      traces.push_back(std::move(*answer));
    }
  }
  if (traces.empty()) return;

  write_timeline(traces, [&](std::string_view text) { file.append(text); });
  file.commit();
  signals.dismiss();
  report(traces, trace, printer);
}

}  // namespace opchain::ctl
