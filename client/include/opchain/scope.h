// A unit of work that can be awaited, cancelled or given a deadline as a whole.
#pragma once

#include <opchain/future.h>

#include <chrono>
#include <memory>
#include <utility>

namespace opchain {

namespace detail {
struct Access;
class ChainOwner;
}  // namespace detail

// Ops run in the order of their chain, and separate chains run concurrently. Each thread has a
// default chain on each device. A scope has chains of its own instead:
//
//   oc::Scope request(2s);
//   auto answer = co_await request.run([&] { return oc::argmax(model(x)).fetch<int64_t>(); });
//
// Dropping a scope cancels nothing.
class Scope {
 public:
  Scope();
  // What is unfinished `timeout` from now fails with kDeadlineExceeded.
  explicit Scope(std::chrono::duration<double> timeout);

  // Calls `function`, and puts the ops and fetches that it issues from this thread in the scope.
  // Once the scope is cancelled or past its deadline, issuing one throws.
  template <class Function>
  decltype(auto) run(Function&& function) const {
    const Entered entered(*owner_);
    return std::forward<Function>(function)();
  }

  // Fails the scope's unfinished ops, and what depends on them, with kCancelled. Queued ops never
  // run, and running ones stop soon. Finished results stay valid.
  void cancel() const;

  // As Cluster::sync(), for this scope's ops and failures only.
  void sync() const;

 private:
  friend detail::Access;

  class Entered {
   public:
    explicit Entered(detail::ChainOwner& owner);
    Entered(const Entered&) = delete;
    Entered& operator=(const Entered&) = delete;
    ~Entered();

   private:
    detail::ChainOwner* outer_;
  };

  std::shared_ptr<detail::ChainOwner> owner_;
};

}  // namespace opchain
