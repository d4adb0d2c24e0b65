// The sessions of a cluster, as a thread that is about to wait sees them.
#pragma once

#include <absl/container/inlined_vector.h>

#include <memory>
#include <mutex>
#include <vector>

namespace opchain::wire {
class MessageRing;
}

namespace opchain::detail {

class Link;

// Thread-safe.
class LinkList {
 public:
  // While it lasts, its thread looks out for the replies that are due through shared memory.
  class Attendance {
   public:
    // It also sends every open batch: what one worker is asked for may depend on ops that another
    // hasn't been sent.
    explicit Attendance(LinkList& list);
    Attendance(const Attendance&) = delete;
    Attendance& operator=(const Attendance&) = delete;
    ~Attendance();

    // Whether anything had come.
    bool poll();

   private:
    absl::InlinedVector<std::pair<std::shared_ptr<Link>, std::shared_ptr<wire::MessageRing>>, 2>
        attended_;
  };

  void add(const std::shared_ptr<Link>& link);

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Link>> links_;
};

}  // namespace opchain::detail
