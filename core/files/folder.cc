// From a user's path to an open file, or to the directory entry that a save replaces.
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>

#include "core/files/reader.h"
#include "core/files/tensor_files.h"
#include "core/files/writer.h"
#include "core/text.h"

namespace opchain {
namespace {

namespace fs = std::filesystem;

// As many as the kernel follows.
constexpr int kMaxSymbolicLinks = 40;
constexpr int kMaxResolveAttempts = 64;

// Words the failures of one load or save.
struct Attempt {
  std::string_view verb;
  std::string label;

  Status fail(ErrorCode code, std::string_view reason) const {
    return failure(code, "cannot {} {}: {}", verb, label, reason);
  }

  Status fail_with(int error) const {
    if (error == EXDEV) {
      return fail(ErrorCode::kPermissionDenied,
                  "the path leaves data_dir, or passes through an absolute symbolic link");
    }
    if (error == ENOSYS) {
      return fail(ErrorCode::kPermissionDenied,
                  "the system denies this worker openat2, so a path can't have .. or pass through "
                  "a symbolic link");
    }
    return fail(error == ENOENT || error == ENOTDIR ? ErrorCode::kNotFound : ErrorCode::kIo,
                std::generic_category().message(error));
  }

  Status check_path(const std::string& path) const {
    if (path.empty()) return fail(ErrorCode::kInvalidArgument, "the path is empty");
    if (path.size() >= PATH_MAX) return fail_with(ENAMETOOLONG);
    if (!path.contains('\0')) return {};
    return fail(ErrorCode::kInvalidArgument, "the path holds a NUL byte");
  }

  Status check_regular(const struct stat& info) const {
    if (S_ISREG(info.st_mode)) return {};
    return fail(ErrorCode::kIo, "it is not a regular file");
  }
};

// All of a Folder but the rule by which it resolves a path.
class ResolvingFolder : public Folder {
 public:
  Result<std::unique_ptr<TensorReader>> open(const std::string& path) const final {
    const Attempt attempt{"load", quote(path)};
    OPCHAIN_RETURN_IF_FAILED(attempt.check_path(path));
    const fs::path local = localize(path);

    // Opening a FIFO or a device has effects of its own, so look first. Then check again, without
    // blocking, in case the path has changed in between.
    Descriptor file;
    struct stat info{};
    for (const int flags : {O_PATH, O_RDONLY | O_NONBLOCK | O_NOCTTY}) {
      const int fd = resolve(local, flags);
      if (fd < 0) return attempt.fail_with(errno);
      file = Descriptor(fd);
      if (::fstat(fd, &info) != 0) return attempt.fail_with(errno);
      OPCHAIN_RETURN_IF_FAILED(attempt.check_regular(info));
    }
    return files::make_reader({std::move(file), info.st_size, attempt.label});
  }

  Result<std::unique_ptr<TensorWriter>> create(const std::string& path,
                                               std::span<const TensorInfo> tensors) const final {
    const Attempt attempt{"save", quote(path)};
    OPCHAIN_RETURN_IF_FAILED(attempt.check_path(path));
    Result<files::Blueprint> blueprint = files::plan_file(path, tensors);
    if (!blueprint.ok()) return blueprint.status();
    Result<files::Destination> destination = find_entry(localize(path), attempt);
    if (!destination.ok()) return destination.status();
    return files::make_writer(std::move(*destination), std::move(*blueprint));
  }

  Result<files::Destination> find_destination(const std::string& path) const {
    const Attempt attempt{"save", quote(path)};
    OPCHAIN_RETURN_IF_FAILED(attempt.check_path(path));
    return find_entry(localize(path), attempt);
  }

 private:
  // The form of a user's path that resolve() takes.
  virtual fs::path localize(const fs::path& path) const = 0;
  // Like open(2).
  virtual int resolve(const fs::path& path, int flags) const = 0;

  // A save writes through a symbolic link, as a plain write would. rename(2) alone would replace
  // the link.
  Result<files::Destination> find_entry(fs::path path, const Attempt& attempt) const {
    for (int links = 0; links <= kMaxSymbolicLinks; ++links) {
      const fs::path parent = path.has_parent_path() ? path.parent_path() : ".";
      const std::string name = path.filename();
      Descriptor folder(resolve(parent, O_RDONLY | O_DIRECTORY));
      if (!folder) return attempt.fail_with(errno);

      struct stat old{};
      if (::fstatat(folder.get(), name.c_str(), &old, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0) {
        if (errno != ENOENT) return attempt.fail_with(errno);
        return files::Destination{std::move(folder), name, std::nullopt, attempt.label};
      }
      if (!S_ISLNK(old.st_mode)) {
        OPCHAIN_RETURN_IF_FAILED(attempt.check_regular(old));
        return files::Destination{std::move(folder), name, old, attempt.label};
      }

      char target[PATH_MAX];
      const ssize_t length = ::readlinkat(folder.get(), name.c_str(), target, sizeof target);
      if (length < 0) return attempt.fail_with(errno);
      path = parent / std::string_view(target, length);
    }
    return attempt.fail_with(ELOOP);
  }
};

class AnyFolder final : public ResolvingFolder {
  fs::path localize(const fs::path& path) const override { return path; }
  int resolve(const fs::path& path, int flags) const override {
    return ::open(path.c_str(), flags | O_CLOEXEC);
  }
};

int open_beneath(int folder, const fs::path& path, int flags) {
  open_how how{};
  how.flags = static_cast<std::uint64_t>(flags | O_CLOEXEC);
  how.resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS;
  for (int attempts = 1;; ++attempts) {
    const auto fd = ::syscall(SYS_openat2, folder, path.c_str(), &how, sizeof how);
    // A rename anywhere on the machine makes the kernel give up on a path with "..".
    if (fd >= 0 || errno != EAGAIN || attempts == kMaxResolveAttempts) return static_cast<int>(fd);
  }
}

// For where there is no openat2: before Linux 5.6, and under systemd's DynamicUser=. Each step
// opens an entry of the folder before it and follows no link, so the walk can only go down.
int open_stepwise(int root, const fs::path& path, int flags) {
  const auto refuse = [](int error) {
    errno = error;
    return -1;
  };
  if (path.is_absolute()) return refuse(EXDEV);
  Descriptor reached;
  for (auto part = path.begin(); part != path.end();) {
    const int folder = reached ? reached.get() : root;
    const fs::path name = part->empty() ? "." : *part;
    struct stat info{};
    if (::fstatat(folder, name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) return -1;
    if (name == ".." || S_ISLNK(info.st_mode)) return refuse(ENOSYS);
    const int how = ++part == path.end() ? flags : O_PATH | O_DIRECTORY;
    reached = Descriptor(::openat(folder, name.c_str(), how | O_NOFOLLOW | O_CLOEXEC));
    if (!reached) return -1;
  }
  return reached.release();
}

// The kernel enforces the boundary as it walks the path, so no race can get past it.
class ConfinedFolder final : public ResolvingFolder {
 public:
  ConfinedFolder(Descriptor root, std::vector<fs::path> spellings)
      : root_(std::move(root)), spellings_(std::move(spellings)) {}

 private:
  // Any other absolute path is left for the kernel to refuse.
  fs::path localize(const fs::path& path) const override {
    for (const fs::path& root : spellings_) {
      const auto [unmatched, below] = std::ranges::mismatch(root, path);
      // A trailing slash shows as an empty last part.
      if (unmatched != root.end() && !unmatched->empty()) continue;
      fs::path relative = ".";
      for (auto part = below; part != path.end(); ++part) relative /= *part;
      return relative;
    }
    return path;
  }

  int resolve(const fs::path& path, int flags) const override {
    const int fd = open_beneath(root_.get(), path, flags);
    return fd < 0 && errno == ENOSYS ? open_stepwise(root_.get(), path, flags) : fd;
  }

  Descriptor root_;
  std::vector<fs::path> spellings_;  // Of the root: as configured, and with its links resolved.
};

}  // namespace

Result<files::Destination> files::find_destination(const std::string& path) {
  return AnyFolder().find_destination(path);
}

std::unique_ptr<Folder> Folder::anywhere() { return std::make_unique<AnyFolder>(); }

Result<std::unique_ptr<Folder>> Folder::confined(const fs::path& root) {
  const Attempt attempt{"use the folder", quote(root.native())};
  std::error_code error;
  const fs::path canonical = fs::canonical(root, error);
  if (error) return attempt.fail_with(error.value());
  Descriptor folder(::open(canonical.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return attempt.fail_with(errno);
  std::vector<fs::path> spellings = {canonical};
  if (root.is_absolute()) spellings.push_back(root);
  return {std::make_unique<ConfinedFolder>(std::move(folder), std::move(spellings))};
}

}  // namespace opchain
