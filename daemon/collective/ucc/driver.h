// The thread that calls UCC for one rank, as the loop's thread sees it. Nothing here blocks.
#pragma once

#include <memory>
#include <string>

#include "daemon/collective/ucc/library.h"
#include "daemon/collective/ucc/steps.h"

namespace opchain::daemon::ucc {

// It does one job at a time, in order. The first is to form the team.
class Driver {
 public:
  // Called on the loop, and never after stop().
  class Listener {
   public:
    // For deliver() on every other rank.
    virtual void share(const std::string& bytes) = 0;
    // This rank's part of the next job is complete.
    virtual void finished() = 0;
    virtual void failed(const Status& error) = 0;

   protected:
    ~Listener() = default;
  };

  Driver(const Library& library, Loop& loop, Listener& listener, std::uint32_t rank,
         std::uint32_t ranks);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver() { stop(); }

  Status start();
  void deliver(std::uint32_t from, std::string_view bytes);
  void submit(Steps job);
  // Every rank has finished the oldest job. Until then the thread polls, since UCX reports a send
  // as complete while it may still have some of it to push.
  void settle();

  // The thread abandons its jobs, leaves the loop alone, and closes the team in its own time.
  void stop();
  // For any thread, at any later time: whether UCC can no longer touch any job's buffers.
  std::function<bool()> closed() const;

 private:
  class Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace opchain::daemon::ucc
