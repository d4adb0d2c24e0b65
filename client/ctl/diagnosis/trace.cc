// opchainctl trace
#include <algorithm>
#include <csignal>

#include "client/ctl/deferred_signals.h"
#include "client/ctl/diagnosis/timeline.h"
#include "client/ctl/workers.h"
#include "core/files/replacement.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

constexpr std::size_t kWriteBytes = 1 << 16;

void save(const std::vector<WorkerTrace>& traces, files::Replacement& file) {
  std::string pending;
  std::int64_t offset = 0;
  const auto flush = [&] {
    file.write(offset, std::as_bytes(std::span(pending))).throw_if_failed();
    offset += std::ssize(pending);
    pending.clear();
  };
  write_timeline(traces, [&](std::string_view text) {
    pending += text;
    if (pending.size() >= kWriteBytes) flush();
  });
  flush();
  file.commit().throw_if_failed();
}

void report(const std::vector<WorkerTrace>& traces, const TraceOptions& options, Printer& printer) {
  std::uint64_t events = 0;
  Value::List workers;
  std::vector<std::string> lines(1);
  for (const WorkerTrace& trace : traces) {
    events += trace.events;
    workers.push_back({Record{
        {"worker", "", text_value(trace.who.name)},
        {"address", "", text_value(trace.who.address)},
        {"events", "", count_value(trace.events)},
        {"dropped", "", count_value(trace.dropped)},
        {"complete", "", flag_value(trace.failure.ok())},
        {"clock_error_ns", "", count_value(trace.uncertainty / std::chrono::nanoseconds(1))},
    }});
    if (trace.dropped == 0) continue;
    lines.push_back(fmt::format(
        "Worker {} reached its limit and dropped {}: use a shorter --duration, or --job.",
        trace.who.label(), counted(trace.dropped, "later event")));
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
  Workers workers(global);
  DeferredSignals signals;
  // A limit on file sizes is then an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  // First, so that a wrong path doesn't waste a recording.
  files::Replacement file(files::find_destination(trace.path).value_or_throw());
  file.begin().throw_if_failed();

  const auto collect = [&](const AdminClient& worker) {
    return collect_trace(worker, trace, global.timeout, signals.arrived());
  };
  std::vector<WorkerTrace> traces;
  bool complete = true;
  for (auto& [address, answer] : workers.ask_all(printer, collect)) {
    complete = complete && answer.ok() && answer->failure.ok();
    if (!answer.ok()) continue;
    if (!answer->failure.ok()) printer.error(answer->failure, address);
    const bool has_answered = answer->uncertainty != Duration::max();
    if (has_answered) traces.push_back(std::move(*answer));
  }
  if (traces.empty()) return;
  if (!trace.job.empty() && std::ranges::none_of(traces, &WorkerTrace::saw_job)) {
    throw Error(ErrorCode::kNotFound,
                fmt::format("no job {} was seen during the trace{}", quote(trace.job),
                            complete ? "" : " on the workers that answered"));
  }

  mark_shared_names(traces);
  save(traces, file);
  signals.dismiss();
  report(traces, trace, printer);
}

}  // namespace opchain::ctl
