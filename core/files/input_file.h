// A regular file that is open for reading.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/status.h"
#include "core/system/descriptor.h"

namespace opchain::files {

// Reads go through pread: a mapping would raise SIGBUS if the file shrank. Thread-safe.
class InputFile {
 public:
  InputFile(Descriptor descriptor, std::int64_t size, std::string label)
      : descriptor_(std::move(descriptor)), size_(size), label_(std::move(label)) {}

  // As it was when the file was opened.
  std::int64_t size() const { return size_; }
  // The quoted path, for messages.
  const std::string& label() const { return label_; }

  // Fills all of `out`, or fails.
  Status read(std::int64_t offset, std::span<std::byte> out) const;
  // A part of the header, whose length the file itself may have claimed.
  Result<std::string> read_header(std::int64_t offset, std::uint64_t bytes,
                                  std::uint64_t limit_bytes) const;

  template <class... Args>
  Status malformed(fmt::format_string<Args...> format, Args&&... args) const {
    return failure(ErrorCode::kBadFile, "cannot load {}: {}", label_,
                   fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  Descriptor descriptor_;
  std::int64_t size_;
  std::string label_;
};

}  // namespace opchain::files
