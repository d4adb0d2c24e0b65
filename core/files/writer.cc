#include "core/files/writer.h"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "core/files/npy.h"
#include "core/files/safetensors.h"
#include "core/text.h"

namespace opchain::files {
namespace {

Result<Blueprint> plan_format(std::string_view path, std::span<const TensorInfo> tensors) {
  for (const TensorInfo& info : tensors) OPCHAIN_RETURN_IF_FAILED(validate(TensorSpec::of(info)));
  if (path.ends_with(".npy")) return npy::plan(tensors);
  if (path.ends_with(".safetensors")) return safetensors::plan(tensors);
  return invalid("the name must end in .npy or .safetensors");
}

class Writer final : public TensorWriter {
 public:
  Writer(Destination destination, std::vector<Placement> placements)
      : file_(std::move(destination)), unwritten_(std::move(placements)) {
    for (const Placement& placement : unwritten_) missing_bytes_ += placement.bytes;
  }

  Status begin(std::string_view header) {
    // Writing past this limit would end the process with SIGXFSZ.
    rlimit limit{};
    ::getrlimit(RLIMIT_FSIZE, &limit);
    if (header.size() + missing_bytes_ > limit.rlim_cur) return file_.fail_with(EFBIG);
    OPCHAIN_RETURN_IF_FAILED(file_.begin());
    return file_.write(0, std::as_bytes(std::span(header)));
  }

  Status append(std::span<const std::byte> bytes) override {
    OPCHAIN_RETURN_IF_FAILED(file_.ended());
    if (bytes.size() > missing_bytes_) {
      return file_.fail(ErrorCode::kInvalidArgument, "more bytes were given than its tensors hold");
    }
    missing_bytes_ -= bytes.size();
    while (!bytes.empty()) {
      Placement& rest = unwritten_[current_];
      const std::int64_t count = std::min<std::int64_t>(rest.bytes, std::ssize(bytes));
      OPCHAIN_RETURN_IF_FAILED(file_.write(rest.offset, bytes.first(count)));
      bytes = bytes.subspan(count);
      rest.offset += count;
      rest.bytes -= count;
      if (rest.bytes == 0) ++current_;
    }
    return {};
  }

  Status commit() override {
    if (missing_bytes_ > 0) {
      return file_.fail(ErrorCode::kInvalidArgument,
                        fmt::format("{} bytes of its tensors were never given", missing_bytes_));
    }
    return file_.commit();
  }

 private:
  Replacement file_;
  std::vector<Placement> unwritten_;
  std::size_t current_ = 0;
  std::size_t missing_bytes_ = 0;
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
