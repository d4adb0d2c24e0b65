// An environment variable that is restored at the end of a test.
#pragma once

#include <cstdlib>
#include <string>
#include <utility>

#include "core/system/environment.h"

namespace opchain::testing {

class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::string& value)
      : name_(std::move(name)), before_(environment_variable(name_)) {
    set(value);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { set(before_); }

 private:
  void set(const std::string& value) const {
    value.empty() ? ::unsetenv(name_.c_str()) : ::setenv(name_.c_str(), value.c_str(), 1);
  }

  const std::string name_;
  const std::string before_;
};

}  // namespace opchain::testing
