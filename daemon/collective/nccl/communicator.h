// One rank's NCCL communicator, and the thread that makes every call on it. As none of those waits
// for another rank, the same thread is the watchdog, and an abort never meets another call.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "daemon/collective/nccl/steps.h"
#include "daemon/devices/cuda/side_stream.h"

namespace opchain::daemon::nccl {

// Its methods are for the loop's thread, and don't block. It keeps itself until some time after
// close().
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // On the loop, in the order of the requests, and never after close().
  class Listener {
   public:
    virtual void loaded() = 0;
    virtual void identified(const ncclUniqueId& id) = 0;
    virtual void formed() = 0;
    // The oldest job has run.
    virtual void finished() = 0;
    // No more requests are carried out.
    virtual void failed(const Status& error) = 0;

   protected:
    ~Listener() = default;
  };

  struct Setting {
    Loop& loop;
    Device& device;
    Exposure exposure;
    std::uint32_t rank;
    std::uint32_t ranks;
    bool spans_hosts;
    std::shared_ptr<void> lease;
  };

  Communicator(Setting setting, Listener& listener)
      : setting_(std::move(setting)), listener_(&listener) {}

  // Comes first.
  void load();
  // On one rank.
  void identify();
  void form(const ncclUniqueId& id);
  // `holds` are kept until the GPU has done with them, whatever happens.
  void launch(Job job, Buffers holds);
  // It aborts if a job is unfinished, or if it isn't to be `orderly`.
  void close(bool orderly);

 private:
  enum class Ending : std::uint8_t { kNone, kOrderly, kAbort };

  void request(std::function<Status()> task);
  // From any thread.
  void report(std::function<void(Listener&)> news);

  // On its own thread.
  void run();
  Status serve();
  Status watch_loop();
  Status prepare();
  Status enqueue(const Job& job);
  Status divide(DType dtype, Division division);
  // Polls until a call that has given `result` has ended.
  Status complete(ncclResult_t result, std::string_view call, Time deadline = Time::max());
  void shut_down(bool orderly);

  Setting setting_;

  // The loop's.
  Listener* listener_;
  std::deque<Buffers> holds_;
  std::thread thread_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<Status()>> tasks_;
  Ending ending_ = Ending::kNone;
  // Calls of SideStream::when_done() that haven't been answered.
  std::size_t in_flight_ = 0;
  // When the first of them was made, or the last was answered.
  Time progressed_;
  // When the loop was sent a question that it hasn't answered.
  std::optional<Time> asked_;

  // Its own thread's.
  const Library* library_ = nullptr;
  cuda::Context* context_ = nullptr;
  std::unique_ptr<cuda::SideStream> stream_;
  cuda::Function divide_f32_;
  cuda::Function divide_f64_;
  ncclComm_t handle_ = nullptr;
};

}  // namespace opchain::daemon::nccl
