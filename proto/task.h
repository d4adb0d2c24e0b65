// Coroutines for calls and transfers, which let each one's whole life read from top to bottom.
#pragma once

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

#include "core/loop.h"

namespace opchain::wire {

// A coroutine that starts at once and owns itself.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

// A coroutine that starts when it is awaited. Its caller goes on on the thread where it ends.
template <class T>
class [[nodiscard]] Async {
 public:
  struct promise_type {
    struct ToCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().caller;
      }
    };

    Async get_return_object() { return Async(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    ToCaller final_suspend() noexcept { return {}; }
    void return_value(T result) { value.emplace(std::move(result)); }
    void unhandled_exception() { std::terminate(); }

    std::optional<T> value;
    std::coroutine_handle<> caller;
  };

  Async(Async&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Async() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() { return *std::move(handle_.promise().value); }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Async(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// `co_await GoTo(loop)` goes on as a task of that loop, behind those that it has already.
struct GoTo : std::suspend_always {
  explicit GoTo(Loop& loop) : loop(loop) {}
  void await_suspend(std::coroutine_handle<> coroutine) const { loop.post(coroutine); }

  Loop& loop;
};

// Something that one coroutine waits for, all on one thread.
class Latch {
 public:
  // The coroutine runs within this call.
  void open() {
    open_ = true;
    if (waiter_) std::exchange(waiter_, nullptr).resume();
  }

  auto operator co_await() {
    struct Awaiter {
      Latch* latch;
      bool await_ready() const { return latch->open_; }
      void await_suspend(std::coroutine_handle<> waiter) const { latch->waiter_ = waiter; }
      void await_resume() const {}
    };
    return Awaiter{this};
  }

 private:
  std::coroutine_handle<> waiter_;
  bool open_ = false;
};

}  // namespace opchain::wire
