// Errors as values. Only the public API turns them into exceptions.
#pragma once

#include <fmt/core.h>
#include <opchain/error.h>

#include <memory>
#include <string_view>
#include <utility>
#include <variant>

namespace opchain {

// Success, or a shared and immutable error.
class [[nodiscard]] Status {
 public:
  Status() = default;
  explicit Status(ErrorDetails details)
      : details_(std::make_shared<const ErrorDetails>(std::move(details))) {}
  explicit Status(const Error& error) : details_(error.details()) {}

  bool ok() const { return details_ == nullptr; }

  // These need !ok().
  ErrorCode code() const { return details_->code; }
  const std::string& message() const { return details_->message; }
  const ErrorDetails& details() const { return *details_; }
  Error error() const { return Error(details_); }

  void throw_if_failed() const {
    if (!ok()) throw error();
  }

 private:
  std::shared_ptr<const ErrorDetails> details_;
};

template <class... Args>
Status failure(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  return Status(ErrorDetails{code, fmt::format(format, std::forward<Args>(args)...)});
}

template <class... Args>
Status invalid(fmt::format_string<Args...> format, Args&&... args) {
  return failure(ErrorCode::kInvalidArgument, format, std::forward<Args>(args)...);
}

template <class... Args>
Status failure(ErrorCode code, Cause cause, fmt::format_string<Args...> format, Args&&... args) {
  return Status(ErrorDetails{
      .code = code, .message = fmt::format(format, std::forward<Args>(args)...), .cause = cause});
}

template <class... Args>
Status invalid(Cause cause, fmt::format_string<Args...> format, Args&&... args) {
  return failure(ErrorCode::kInvalidArgument, cause, format, std::forward<Args>(args)...);
}

// A value, or the error that stood in its way.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(Status error) : state_(std::in_place_index<1>, std::move(error)) {}

  bool ok() const { return state_.index() == 0; }
  Status status() const { return ok() ? Status() : std::get<1>(state_); }

  // These need ok().
  T& operator*() { return std::get<0>(state_); }
  const T& operator*() const { return std::get<0>(state_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }

  T value_or_throw() && {
    status().throw_if_failed();
    return std::move(**this);
  }

 private:
  std::variant<T, Status> state_;
};

// All that one scope's deadline stops is one failure, on whatever chain and worker.
constexpr std::uint64_t deadline_failure_id(std::uint64_t scope) {
  return ((2 * scope) + 1) * 0x9e3779b97f4a7c15;
}

// Ends the process if `holds` is false, in release builds too. For the program's own invariants:
// no input may be able to break one.
void check_invariant(bool holds, const char* what);

}  // namespace opchain

#define OPCHAIN_RETURN_IF_FAILED(expression)                                  \
  do {                                                                        \
    if (::opchain::Status failed = (expression); !failed.ok()) [[unlikely]] { \
      return failed;                                                          \
    }                                                                         \
  } while (false)
