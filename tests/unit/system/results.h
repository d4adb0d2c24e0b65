// Unwrapping a Result within an assertion.
#pragma once

#include <string>

#include "core/status.h"

namespace opchain::testing {

// An error is thrown, so the test fails with its message.
template <class T>
T value_of(Result<T> result) {
  return std::move(result).value_or_throw();
}

template <class T>
std::string error_of(const Result<T>& result) {
  return result.ok() ? "no error" : result.status().message();
}

}  // namespace opchain::testing
