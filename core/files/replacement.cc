#include "core/files/replacement.h"

#include <fcntl.h>

#include <cerrno>
#include <system_error>
#include <tuple>

#include "core/system/secrets.h"

namespace opchain::files {

Status Replacement::begin() {
  const std::optional<struct stat>& old = destination_.replaced;
  temporary_ = fmt::format(".opchain-{:016x}.partial", random_number());
  file_ = Descriptor(::openat(folder(), temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              old ? 0600 : 0666));
  if (!file_) return fail_with(errno);
  if (old) {
    // Only a member may set the group, and only root the owner. Others keep their own.
    std::ignore = ::fchown(file_.get(), -1, old->st_gid);
    if (::fchmod(file_.get(), old->st_mode & ACCESSPERMS) != 0) return fail_with(errno);
    std::ignore = ::fchown(file_.get(), old->st_uid, -1);
  }
  return {};
}

Status Replacement::write(std::int64_t offset, std::span<const std::byte> bytes) {
  OPCHAIN_RETURN_IF_FAILED(ended_);
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0) {
      if (errno == EINTR) continue;
      return fail_with(errno);
    }
    offset += count;
    bytes = bytes.subspan(count);
  }
  return {};
}

Status Replacement::commit() {
  OPCHAIN_RETURN_IF_FAILED(ended_);
  if (::fsync(file_.get()) != 0 ||
      ::renameat(folder(), temporary_.c_str(), folder(), destination_.name.c_str()) != 0) {
    return fail_with(errno);
  }
  file_ = {};
  ended_ = invalid("{} has been saved already", destination_.label);
  if (::fsync(folder()) != 0) {
    return failure(ErrorCode::kIo, "{} is in place, but may not survive a crash: {}",
                   destination_.label, std::generic_category().message(errno));
  }
  return {};
}

// Gives the space back at once, since a full disk is the likeliest cause.
Status Replacement::fail(ErrorCode code, std::string_view reason) {
  discard();
  if (ended_.ok()) ended_ = failure(code, "cannot save {}: {}", destination_.label, reason);
  return ended_;
}

Status Replacement::fail_with(int error) {
  return fail(ErrorCode::kIo, std::generic_category().message(error));
}

void Replacement::discard() {
  if (!file_) return;
  file_ = {};
  ::unlinkat(folder(), temporary_.c_str(), 0);
}

}  // namespace opchain::files
