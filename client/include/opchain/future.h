// A result that isn't there yet.
#pragma once

#include <opchain/error.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <coroutine>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace opchain {
namespace detail {

struct Access;
struct Context;

class FutureState {
 public:
  explicit FutureState(std::shared_ptr<Context> context) : context_(std::move(context)) {}

  // Called once, after any value has been stored.
  void resolve(std::exception_ptr failure = nullptr);

  bool ready() const { return ready_.load(std::memory_order_acquire); }
  void wait();
  bool wait_for(std::chrono::duration<double> timeout);
  // Needs ready(). From here on, the failure counts as seen.
  void throw_if_failed() const;
  // Has the library's continuation thread call `continuation`, or returns false if ready().
  bool continue_with(std::function<void()> continuation);

  const std::shared_ptr<Context>& context() const { return context_; }

  // Of the transfer behind it, if there is one.
  std::atomic<std::size_t> moved_bytes = 0;
  std::atomic<std::size_t> total_bytes = 0;

 private:
  std::shared_ptr<Context> context_;
  std::atomic<bool> ready_ = false;
  std::mutex mutex_;
  std::condition_variable resolved_;
  std::exception_ptr failure_;
  std::vector<std::function<void()>> continuations_;
};

template <class T>
struct FutureValue : FutureState {
  using FutureState::FutureState;
  std::conditional_t<std::is_void_v<T>, std::monostate, std::variant<std::monostate, T>> value;
};

}  // namespace detail

// Every future resolves, to a value or a failure, whatever happens to the workers. Dropping one
// cancels nothing.
template <class T>
class Future {
 public:
  explicit Future(std::shared_ptr<detail::FutureValue<T>> state) : state_(std::move(state)) {}
  Future(Future&&) noexcept = default;
  Future& operator=(Future&&) noexcept = default;

  bool ready() const { return state_->ready(); }
  void wait() const { state_->wait(); }
  // Whether the future has resolved.
  bool wait_for(std::chrono::duration<double> timeout) const { return state_->wait_for(timeout); }

  // Waits, then gives the value or throws the failure. An rvalue gives up its value.
  decltype(auto) get() const& {
    wait();
    state_->throw_if_failed();
    if constexpr (!std::is_void_v<T>) return std::get<1>(std::as_const(state_->value));
  }
  T get() && {
    get();
    if constexpr (!std::is_void_v<T>) return std::get<1>(std::move(state_->value));
  }

  // When this future has resolved, passes `executor` a std::function<void()> that calls
  // function(Future<T>). The future returned has what that returns or throws. `executor` is called
  // by the library's one continuation thread, or at once, and should not block.
  template <class Executor, class Function>
  auto then(Executor executor, Function function) && {
    using R = std::invoke_result_t<Function, Future>;
    auto next = std::make_shared<detail::FutureValue<R>>(state_->context());
    const std::shared_ptr<detail::FutureValue<T>> state = std::move(state_);
    const std::function<void()> task = [state, next,
                                        call = std::make_shared<Function>(std::move(function))] {
      std::exception_ptr failure;
      try {
        if constexpr (std::is_void_v<R>) {
          std::invoke(std::move(*call), Future(state));
        } else {
          next->value.template emplace<1>(std::invoke(std::move(*call), Future(state)));
        }
      } catch (...) {
        failure = std::current_exception();
      }
      next->resolve(failure);
    };
    if (!state->continue_with([executor, task]() mutable { executor(task); })) executor(task);
    return Future<R>(std::move(next));
  }

  // `co_await future` is get() without a blocked thread. The coroutine resumes on the library's
  // continuation thread, which it shares with all others: it may issue ops there, and should take
  // long work elsewhere.
  bool await_ready() const { return ready(); }
  bool await_suspend(std::coroutine_handle<> coroutine) {
    // The coroutine may resume, and destroy this future, before the call returns.
    const std::shared_ptr<detail::FutureState> state = state_;
    return state->continue_with(coroutine);
  }
  T await_resume() { return std::move(*this).get(); }

 private:
  friend detail::Access;

  std::shared_ptr<detail::FutureValue<T>> state_;
};

}  // namespace opchain
