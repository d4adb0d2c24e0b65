// A file that takes the place of another only when it is whole.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <span>
#include <string>

#include "core/status.h"
#include "core/system/descriptor.h"

namespace opchain::files {

// A directory entry. Nothing that a Replacement does with it resolves a path again.
struct Destination {
  Descriptor folder;
  std::string name;
  std::optional<struct stat> replaced;
  std::string label;  // The quoted path, for messages.
};

// Where Folder::anywhere() would save that path.
Result<Destination> find_destination(const std::string& path);

// It is written beside its destination, and removed unless it is committed. The first failure ends
// it, and is what every later call returns.
class Replacement {
 public:
  explicit Replacement(Destination destination) : destination_(std::move(destination)) {}
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() { discard(); }

  // Creates the file with the mode and, if it may, the owner of the one that it replaces.
  Status begin();
  Status write(std::int64_t offset, std::span<const std::byte> bytes);
  // Syncs the file and puts it in place.
  Status commit();

  // These end it for a reason of the caller's.
  Status fail(ErrorCode code, std::string_view reason);
  Status fail_with(int error);
  // Why nothing more can be written, if that is so.
  const Status& ended() const { return ended_; }

 private:
  int folder() const { return destination_.folder.get(); }
  void discard();

  Destination destination_;
  std::string temporary_;
  Descriptor file_;  // Open for as long as temporary_ exists.
  Status ended_;
};

}  // namespace opchain::files
