#include "core/files/writer.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <tuple>

#include "core/files/npy.h"
#include "core/files/safetensors.h"
#include "core/system/secrets.h"
#include "core/text.h"

namespace opchain::files {
namespace {

Result<Blueprint> plan_format(std::string_view path, std::span<const TensorInfo> tensors) {
  for (const TensorInfo& info : tensors) OPCHAIN_RETURN_IF_FAILED(validate(spec_of(info)));
  if (path.ends_with(".npy")) return npy::plan(tensors);
  if (path.ends_with(".safetensors")) return safetensors::plan(tensors);
  return invalid("the name must end in .npy or .safetensors");
}

class Writer final : public TensorWriter {
 public:
  Writer(Destination destination, std::vector<Placement> placements)
      : destination_(std::move(destination)), unwritten_(std::move(placements)) {
    for (const Placement& placement : unwritten_) missing_bytes_ += placement.bytes;
  }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer() override { discard(); }

  Status begin(std::string_view header) {
    // Writing past this limit would end the process with SIGXFSZ.
    rlimit limit{};
    ::getrlimit(RLIMIT_FSIZE, &limit);
    if (header.size() + missing_bytes_ > limit.rlim_cur) return fail_with(EFBIG);

    const std::optional<struct stat>& old = destination_.replaced;
    temporary_ = fmt::format(".opchain-{:016x}.partial", random_number());
    file_ = Descriptor(::openat(folder(), temporary_.c_str(),
                                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : 0666));
    if (!file_) return fail_with(errno);
    if (old) {
      // Only a member may set the group, and only root the owner. Others keep their own.
      std::ignore = ::fchown(file_.get(), -1, old->st_gid);
      if (::fchmod(file_.get(), old->st_mode & ACCESSPERMS) != 0) return fail_with(errno);
      std::ignore = ::fchown(file_.get(), old->st_uid, -1);
    }
    return write(0, std::as_bytes(std::span(header)));
  }

  Status append(std::span<const std::byte> bytes) override {
    OPCHAIN_RETURN_IF_FAILED(ended_);
    if (bytes.size() > missing_bytes_) {
      return fail(ErrorCode::kInvalidArgument, "more bytes were given than its tensors hold");
    }
    missing_bytes_ -= bytes.size();
    while (!bytes.empty()) {
      Placement& rest = unwritten_[current_];
      const std::int64_t count = std::min<std::int64_t>(rest.bytes, std::ssize(bytes));
      OPCHAIN_RETURN_IF_FAILED(write(rest.offset, bytes.first(count)));
      bytes = bytes.subspan(count);
      rest.offset += count;
      rest.bytes -= count;
      if (rest.bytes == 0) ++current_;
    }
    return {};
  }

  Status commit() override {
    OPCHAIN_RETURN_IF_FAILED(ended_);
    if (missing_bytes_ > 0) {
      return fail(ErrorCode::kInvalidArgument,
                  fmt::format("{} bytes of its tensors were never given", missing_bytes_));
    }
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

 private:
  int folder() const { return destination_.folder.get(); }

  Status write(std::int64_t offset, std::span<const std::byte> bytes) {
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

  Status fail_with(int error) {
    return fail(ErrorCode::kIo, std::generic_category().message(error));
  }

  // Gives the space back at once, since a full disk is the likeliest cause.
  Status fail(ErrorCode code, std::string_view reason) {
    discard();
    ended_ = failure(code, "cannot save {}: {}", destination_.label, reason);
    return ended_;
  }

  void discard() {
    if (!file_) return;
    file_ = {};
    ::unlinkat(folder(), temporary_.c_str(), 0);
  }

  Destination destination_;
  std::string temporary_;
  Descriptor file_;  // Open for as long as temporary_ exists.
  std::vector<Placement> unwritten_;
  std::size_t current_ = 0;
  std::size_t missing_bytes_ = 0;
  Status ended_;  // Why nothing more can be written.
};

}  // namespace

Result<Blueprint> plan_file(const std::string& path, std::span<const TensorInfo> tensors) {
  Result<Blueprint> blueprint = plan_format(path, tensors);
  if (blueprint.ok()) return blueprint;
  return invalid("cannot save {}: {}", quote(path), blueprint.status().message());
}

Result<std::unique_ptr<TensorWriter>> make_writer(Destination destination, Blueprint blueprint) {
  auto writer = std::make_unique<Writer>(std::move(destination), std::move(blueprint.placements));
  OPCHAIN_RETURN_IF_FAILED(writer->begin(blueprint.header));
  return {std::move(writer)};
}

}  // namespace opchain::files
