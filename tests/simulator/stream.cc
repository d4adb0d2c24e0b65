// Streams, events, capture, and the order that they give to work.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "tests/simulator/simulator.h"
#include "tests/simulator/state.h"

namespace opchain::simulator::driver {
namespace {

constexpr std::size_t kMaxLaunches = 1024;

struct Event {
  Context* context = nullptr;
  std::optional<Mark> mark;
};

auto& streams = *new Handles<CUstream, Stream>("a stream");
auto& events = *new Handles<CUevent, Event>("an event");
std::size_t streams_made = 0;

bool exists(const std::string& path) { return !path.empty() && access(path.c_str(), F_OK) == 0; }

bool has_failed(const Context& context) {
  std::lock_guard lock(state().mutex);
  return context.error != CUDA_SUCCESS;
}

void run_step(const Step& step, const Moment& moment) {
  if (step.is_kernel) {
    while (exists(state().pause_file) && !has_failed(*step.context)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (exists(state().fault_file)) fail(*step.context, CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  if (has_failed(*step.context)) return;
  Running now{step, moment, {}};
  running = &now;
  step.run();
  running = nullptr;
}

void serve(const std::shared_ptr<Stream>& stream) {
  std::unique_lock lock(state().mutex);
  current_context = stream->context;
  std::mt19937 random(stream->last.stamp.stream);
  while (true) {
    stream->given.wait(lock, [&] { return stream->destroyed || !stream->queue.empty(); });
    if (stream->queue.empty()) return;
    Stream::Operation operation = std::move(stream->queue.front());
    stream->queue.pop_front();
    if (const auto& mark = operation.awaited) {
      mark->stream->progressed.wait(lock,
                                    [&] { return mark->stream->done >= mark->moment.stamp.tick; });
    }
    if (!operation.steps.empty()) {
      lock.unlock();
      // So that streams overtake each other, and the host overtakes them.
      if (operation.is_launch && random() % 32 == 0) {
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 200));
      }
      for (const auto& step : operation.steps) run_step(*step, operation.moment);
      operation.steps.clear();
      lock.lock();
    }
    stream->done = operation.moment.stamp.tick;
    stream->launches -= operation.is_launch;
    stream->progressed.notify_all();
  }
}

void learn(Stream& stream, const Clock& clock, Stamp stamp = {}) {
  if (stream.last.before->covers(stamp) && stream.last.before->covers(clock)) return;
  auto merged = std::make_shared<Clock>(*stream.last.before);
  merged->add(clock);
  merged->add(stamp);
  stream.last.before = std::move(merged);
}

void require_uncaptured(const Stream& stream) {
  if (stream.capture) misuse("only kernels, copies and fills are simulated in a capture");
}

}  // namespace

bool Clock::covers(const Clock& other) const {
  for (std::size_t i = 0; i < other.ticks_.size(); ++i) {
    if (!covers({i, other.ticks_[i]})) return false;
  }
  return true;
}

void Clock::add(Stamp stamp) {
  if (stamp.stream >= ticks_.size()) ticks_.resize(stamp.stream + 1);
  ticks_[stamp.stream] = std::max(ticks_[stamp.stream], stamp.tick);
}

void Clock::add(const Clock& other) {
  for (std::size_t i = other.ticks_.size(); i-- > 0;) add({i, other.ticks_[i]});
}

void Stream::launch(Steps steps) {
  if (capture) {
    require(!capture->invalidated, "the capture has failed", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    capture->steps.insert(capture->steps.end(), steps.begin(), steps.end());
    return;
  }
  if (++launches > kMaxLaunches) {
    misuse("a stream holds over 1024 launches, so that the real driver would block its caller");
  }
  for (const auto& step : steps) {
    if (step->module) note_launch(*step->module, {last.stamp.stream, last.stamp.tick + 1});
  }
  push({{}, std::move(steps), {}, true});
}

void Stream::push(Operation operation) {
  require_uncaptured(*this);
  if (std::exchange(host_version, state().host_version) != state().host_version) {
    learn(*this, state().host);
  }
  const bool is_idle = done == last.stamp.tick++;
  if (is_idle && operation.steps.empty() && !operation.awaited && !operation.is_launch) {
    ++done;
    return;
  }
  operation.moment = last;
  queue.push_back(std::move(operation));
  if (!std::exchange(started, true)) std::thread(serve, shared_from_this()).detach();
  given.notify_one();
}

void Stream::wait_for(const Mark& mark) {
  require_uncaptured(*this);
  if (mark.stream.get() == this) return;
  learn(*this, *mark.moment.before, mark.moment.stamp);
  if (mark.stream->done < mark.moment.stamp.tick) push({{}, {}, mark, false});
}

Stream& stream_of(CUstream handle) {
  Stream& stream = *streams.at(handle);
  require_context(stream.context);
  return stream;
}

void require_no_capture() {
  for (Stream* stream : state().capturing) {
    Capture& capture = *stream->capture;
    if (capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        (capture.mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL &&
         capture.thread == std::this_thread::get_id())) {
      capture.invalidated = true;
      throw Refusal{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a capture forbids it"};
    }
  }
}

}  // namespace opchain::simulator::driver

using namespace opchain::simulator::driver;

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int /*priority*/) {
  return call([&] {
    require(flags <= CU_STREAM_NON_BLOCKING, "unknown flags");
    auto stream = std::make_shared<Stream>();
    stream->context = &context();
    stream->last = {{streams_made++, 0}, std::make_shared<Clock>()};
    context().streams.push_back(stream);
    *handle = streams.add(std::move(stream));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return call([&] {
    Stream& stream = stream_of(handle);
    require_uncaptured(stream);
    stream.destroyed = true;
    stream.given.notify_one();
    streams.remove(handle);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return call([&] {
    Stream& waiter = stream_of(stream);
    require(flags == CU_EVENT_WAIT_DEFAULT, "unknown flags");
    const Event& awaited = *events.at(event);
    if (awaited.context->retained == 0) misuse("an event is awaited after its context has gone");
    if (awaited.mark) waiter.wait_for(*awaited.mark);
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call([&] {
    Stream& stream = stream_of(handle);
    require(!stream.capture, "it is being captured", CUDA_ERROR_ILLEGAL_STATE);
    stream.capture = Capture{mode, std::this_thread::get_id(), false, {}};
    state().capturing.push_back(&stream);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call([&] {
    *graph = nullptr;
    Stream& stream = *streams.at(handle);
    require(stream.capture.has_value(), "it is not being captured", CUDA_ERROR_ILLEGAL_STATE);
    Capture capture = *std::exchange(stream.capture, std::nullopt);
    std::erase(state().capturing, &stream);
    require_context(stream.context);
    require(capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture.thread == std::this_thread::get_id(),
            "another thread began it", CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    require(!capture.invalidated, "the capture has failed", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    *graph = graph_of(std::move(capture.steps));
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return call([&] {
    require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), "unknown flags");
    *handle = events.add(std::make_shared<Event>(Event{&context(), {}}));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return call([&] {
    require_context(events.at(handle)->context);
    events.remove(handle);
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return call([&] {
    Stream& recorded = stream_of(stream);
    Event& event = *events.at(handle);
    require_context(event.context);
    require_uncaptured(recorded);
    event.mark = recorded.mark();
  });
}

CUresult cuEventQuery(CUevent handle) {
  bool ready = true;
  const CUresult result = call([&] {
    const Event& event = *events.at(handle);
    require_context(event.context);
    require_no_capture();
    if (!event.mark) return;
    const Moment& moment = event.mark->moment;
    ready = event.mark->stream->done >= moment.stamp.tick;
    if (!ready) return;
    state().host.add(moment.stamp);
    state().host.add(*moment.before);
    ++state().host_version;
  });
  return ready ? result : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent handle) {
  CUresult result = CUDA_SUCCESS;
  while ((result = cuEventQuery(handle)) == CUDA_ERROR_NOT_READY) std::this_thread::yield();
  return result;
}

CUresult opchain::simulator::enqueue(CUstream stream, std::function<void()> work) {
  // It outlives the call, so that refused work is not destroyed under the mutex.
  const auto step =
      std::make_shared<Step>(Step{current_context, "a library", true, nullptr, std::move(work)});
  return call([&] { stream_of(stream).launch({step}); });
}
