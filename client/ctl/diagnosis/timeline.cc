#include "client/ctl/diagnosis/timeline.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <queue>

#include "client/ctl/records.h"
#include "core/json.h"

namespace opchain::ctl {
namespace {

using v1::TraceEvent;

// The format counts microseconds.
std::string microseconds(std::uint64_t ns) { return fmt::format("{}.{:03}", ns / 1000, ns % 1000); }

std::string_view category_of(TraceEvent::Kind kind) {
  switch (kind) {
    case TraceEvent::TRANSFER:
      return "transfer";
    case TraceEvent::COLLECTIVE:
      return "collective";
    case TraceEvent::COMPILE:
      return "compile";
    default:
      return "op";
  }
}

struct Span {
  std::string_view text(std::uint32_t place) const {
    return std::cmp_less(place, batch->texts_size()) ? batch->texts(static_cast<int>(place))
                                                     : std::string_view();
  }

  const TraceEvent* event;
  const v1::TraceBatch* batch;
};

// Spans on one track must nest, so those that overlap are spread over lanes.
class Lanes {
 public:
  // In order of beginning. Returns the lowest lane that is free.
  std::size_t place(std::uint64_t begin, std::uint64_t end) {
    for (; !busy_.empty() && busy_.top().first < begin; busy_.pop()) free_.push(busy_.top().second);
    std::size_t lane = busy_.size();
    if (!free_.empty()) {
      lane = free_.top();
      free_.pop();
    }
    busy_.emplace(end, lane);
    return lane;
  }

 private:
  template <class T>
  using LeastFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

  LeastFirst<std::pair<std::uint64_t, std::size_t>> busy_;  // End and lane.
  LeastFirst<std::size_t> free_;
};

class Timeline {
 public:
  explicit Timeline(const std::function<void(std::string_view)>& write) : write_(write) {
    write_(R"({"displayTimeUnit":"ns","traceEvents":[)");
  }

  void add_worker(const WorkerTrace& trace, Time zero) {
    process_ = ++ids_;
    shift_ns_ = (trace.origin - zero) / std::chrono::nanoseconds(1);
    const std::string note =
        trace.dropped == 0 ? "" : fmt::format(" ({} later events dropped)", trace.dropped);
    name("process_name", process_, trace.who.label() + note);

    using TrackKey = std::tuple<std::uint64_t, std::uint64_t, TraceEvent::Kind>;
    std::map<TrackKey, std::vector<Span>> tracks;
    std::map<std::uint64_t, v1::ClientInfo> clients;
    for (const v1::TraceBatch& batch : trace.batches) {
      for (const auto& [number, client] : batch.sessions()) clients[number] = client;
      for (const TraceEvent& event : batch.events()) {
        tracks[{event.session(), event.chain(), event.kind()}].push_back({&event, &batch});
      }
    }
    for (auto& [key, spans] : tracks) {
      const auto& [session, chain, kind] = key;
      std::string title = fmt::format("{}s", category_of(kind));
      if (kind != TraceEvent::COMPILE) {
        title = fmt::format("{}: {}{}", job_value(clients[session]).text,
                            chain == 0 ? "" : fmt::format("chain {} ", chain), title);
      }
      add_track(title, spans);
    }
  }

  // An arrow can't point backwards, as the clocks' error might make one of a few microseconds.
  void finish() {
    for (const auto& [key, flow] : flows_) {
      if (!flow.source || !flow.target) continue;
      const std::uint64_t arrival = std::max(flow.target->ns, flow.source->ns + 1);
      if (arrival >= flow.target->end_ns) continue;
      const std::uint64_t id = ++ids_;
      const auto add_end = [&](std::string_view phase, const FlowEnd& end, std::uint64_t ns) {
        emit(R"("ph":{},"name":"data","cat":"flow","id":{},"pid":{},"tid":{},"ts":{})", phase, id,
             end.process, end.thread, microseconds(ns));
      };
      add_end(R"("s")", *flow.source, flow.source->ns);
      add_end(R"("f","bp":"e")", *flow.target, arrival);
    }
    write_("\n]}\n");
  }

 private:
  // A moment within a span, which an arrow attaches to.
  struct FlowEnd {
    std::uint64_t process;
    std::uint64_t thread;
    std::uint64_t ns;
    std::uint64_t end_ns;
  };
  struct Flow {
    std::optional<FlowEnd> source;
    std::optional<FlowEnd> target;
  };

  template <class... Args>
  void emit(fmt::format_string<Args...> fields, Args&&... args) {
    write_(std::exchange(is_empty_, false) ? "\n{" : ",\n{");
    write_(fmt::format(fields, std::forward<Args>(args)...));
    write_("}");
  }

  void name(std::string_view what, std::uint64_t thread, std::string_view title) {
    emit(R"("ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}})", what, process_, thread,
         json_string(title));
  }

  void add_track(const std::string& title, std::vector<Span>& spans) {
    std::ranges::sort(spans, {}, [](const Span& span) { return span.event->begin_ns(); });
    Lanes lanes;
    std::vector<std::uint64_t> threads;
    for (const Span& span : spans) {
      const std::size_t lane = lanes.place(span.event->begin_ns(), span.event->end_ns());
      if (lane == threads.size()) name("thread_name", threads.emplace_back(++ids_), title);
      add_span(span, threads[lane]);
    }
  }

  void add_slice(std::string_view title, std::string_view category, std::uint64_t thread,
                 const auto& times, std::string_view args) {
    emit(R"("ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}})",
         json_string(title), category, process_, thread, microseconds(times.begin_ns() + shift_ns_),
         microseconds(times.end_ns() - times.begin_ns()), args);
  }

  void add_span(const Span& span, std::uint64_t thread) {
    const TraceEvent& event = *span.event;
    std::string args = R"("device":)" + json_string(span.text(event.device()));
    if (event.bytes() != 0) args += fmt::format(R"(,"bytes":{})", event.bytes());
    if (event.error() != 0) args += R"(,"error":)" + json_string(span.text(event.error()));
    if (event.began_earlier()) args += R"(,"began_earlier":true)";
    if (event.unfinished()) args += R"(,"unfinished":true)";
    add_slice(span.text(event.name()), category_of(event.kind()), thread, event, args);
    for (const TraceEvent::Pause& pause : event.pauses()) {
      add_slice(span.text(pause.reason()), "wait", thread, pause, "");
    }
    if (event.has_flow()) note_flow(event, thread);
  }

  // An arrow leaves as its source begins, and arrives in the last part of its target.
  void note_flow(const TraceEvent& event, std::uint64_t thread) {
    const TraceEvent::Flow& named = event.flow();
    Flow& flow = flows_[std::tuple(named.space(), named.session(), named.id())];
    std::uint64_t ns = event.begin_ns();
    if (!named.is_source() && !event.pauses().empty()) ns = event.pauses().rbegin()->begin_ns();
    (named.is_source() ? flow.source : flow.target) =
        FlowEnd{process_, thread, ns + 1 + shift_ns_, event.end_ns() + shift_ns_};
  }

  const std::function<void(std::string_view)>& write_;
  bool is_empty_ = true;
  // Processes and threads share one space of numbers, as they do on Linux.
  std::uint64_t ids_ = 0;
  std::uint64_t process_ = 0;
  std::uint64_t shift_ns_ = 0;
  absl::flat_hash_map<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>, Flow> flows_;
};

}  // namespace

void write_timeline(std::span<const WorkerTrace> traces,
                    const std::function<void(std::string_view)>& write) {
  Time zero = Time::max();
  for (const WorkerTrace& trace : traces) zero = std::min(zero, trace.origin);
  Timeline timeline(write);
  for (const WorkerTrace& trace : traces) timeline.add_worker(trace, zero);
  timeline.finish();
}

}  // namespace opchain::ctl
