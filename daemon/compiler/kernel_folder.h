// Machine code on disk, so that a new worker needn't compile what an earlier one did.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace opchain::daemon {

// Thread-safe, and any number of processes may share a folder. It is only a cache: whatever goes
// wrong with it, the kernel is compiled.
class KernelFolder {
 public:
  // Past this, the entries that were read longest ago go. One has a few KiB.
  static constexpr std::size_t kMaxEntries = 16'384;

  // An existing folder that only this user can write to, or empty to keep nothing.
  explicit KernelFolder(std::filesystem::path path) : path_(std::move(path)) {}

  // `key` is all that the code depends on. A damaged entry counts as absent.
  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, const std::string& code) const;

 private:
  std::string entry(const std::string& key) const;

  std::filesystem::path path_;
};

}  // namespace opchain::daemon
