#include "core/system/private_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/text.h"

namespace opchain {

Status make_private_folder(const std::string& path) {
  struct stat found = {};
  if ((::mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      ::lstat(path.c_str(), &found) != 0) {
    const std::string reason = std::generic_category().message(errno);
    return failure(ErrorCode::kIo, "cannot make {}: {}", quote(path), reason);
  }
  if (!S_ISDIR(found.st_mode) || found.st_uid != ::geteuid() ||
      (found.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return failure(ErrorCode::kPermissionDenied,
                   "{} is unsafe, as it is not a folder of this user with mode 700", quote(path));
  }
  return {};
}

}  // namespace opchain
