#include "client/ctl/credentials/folder_change.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "client/ctl/deferred_signals.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

namespace fs = std::filesystem;

void require(bool succeeded, const fs::path& path) {
  if (!succeeded) throw fs::filesystem_error("", path, {errno, std::generic_category()});
}

Error cannot_write(const fs::filesystem_error& error) {
  const fs::path& path = error.path2().empty() ? error.path1() : error.path2();
  return failure(ErrorCode::kIo, "cannot write {}: {}", quote(path.native()),
                 error.code().message())
      .error();
}

void create_file(const fs::path& path, std::string_view text) {
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  require(static_cast<bool>(file), path);
  while (!text.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(file.get(), text.data(), text.size()));
    require(count >= 0, path);
    text.remove_prefix(static_cast<std::size_t>(count));
  }
}

void sync(const fs::path& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  require(file && ::fsync(file.get()) == 0, path);
}

}  // namespace

FolderChange::FolderChange(fs::path root) : root_(std::move(root)) {
  ::umask(S_IRWXG | S_IRWXO);
  try {
    made_root_ = fs::create_directories(root_);
    lock_ = Descriptor(::open(root_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    require(static_cast<bool>(lock_), root_);
    // NFS can't lock a folder. Runs at the same time are then the user's to avoid.
    ::flock(lock_.get(), LOCK_EX);
  } catch (const fs::filesystem_error& error) {
    throw cannot_write(error);
  }
}

FolderChange::~FolderChange() {
  // It goes only if it is still empty.
  if (made_root_) ::rmdir(root_.c_str());
}

void FolderChange::add_folder(const fs::path& path, std::map<std::string, std::string> files) {
  steps_.push_back({path, std::move(files), ""});
}

void FolderChange::write_file(const fs::path& path, std::string text) {
  steps_.push_back({fs::is_symlink(path) ? fs::canonical(path) : path, {}, std::move(text)});
}

void FolderChange::stage(std::size_t step) const {
  const auto& [path, files, text] = steps_[step];
  const fs::path draft = staged(step);
  if (files.empty()) {
    create_file(draft, text);
  } else {
    fs::create_directory(draft);
    for (const auto& [name, contents] : files) {
      create_file(draft / name, contents);
      sync(draft / name);
    }
  }
  // A worker may be reading the old file as another user.
  if (struct stat old = {}; files.empty() && ::stat(path.c_str(), &old) == 0) {
    fs::copy_file(path, backup(step));
    for (const fs::path& version : {draft, backup(step)}) {
      require(::chown(version.c_str(), old.st_uid, old.st_gid) == 0 &&
                  ::chmod(version.c_str(), old.st_mode & ACCESSPERMS) == 0,
              path);
    }
  }
  sync(draft);
}

void FolderChange::apply_all() const {
  std::size_t done = 0;
  try {
    for (const Step& step : steps_) fs::create_directories(step.path.parent_path());
    for (; done < steps_.size(); ++done) fs::rename(staged(done), steps_[done].path);
    for (const Step& step : steps_) sync(step.path.parent_path());
    sync(root_);
  } catch (const fs::filesystem_error&) {
    while (done-- > 0) {
      const fs::path& path = steps_[done].path;
      fs::exists(backup(done)) ? fs::rename(backup(done), path) : fs::rename(path, staged(done));
    }
    throw;
  }
}

void FolderChange::commit() {
  const DeferredSignals signals;
  std::error_code ignored;
  try {
    // What a killed run has left.
    fs::remove_all(scratch_);
    fs::create_directory(scratch_);
    for (std::size_t step = 0; step < steps_.size() && !signals.arrived(); ++step) stage(step);
    if (!signals.arrived()) apply_all();
  } catch (const fs::filesystem_error& error) {
    fs::remove_all(scratch_, ignored);
    throw cannot_write(error);
  }
  fs::remove_all(scratch_, ignored);
}

}  // namespace opchain::ctl
