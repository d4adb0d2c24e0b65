// The record of a device's latest compilations, which traces read.
#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "core/loop.h"

namespace opchain::daemon {

struct KernelSpec;

struct Compilation {
  // Its ops: "multiply, add".
  std::string kernel;
  Time begin;
  Time end;
  bool from_disk = false;
};

// Thread-safe. It is always kept, since an entry costs nothing beside the work that it records.
class CompilationLog {
 public:
  // One that ends now.
  void add(const KernelSpec& spec, Time begin, bool from_disk);
  // Those that have ended after `time`, in that order.
  std::vector<Compilation> after(Time time) const;

 private:
  mutable std::mutex mutex_;
  std::deque<Compilation> latest_;
};

}  // namespace opchain::daemon
