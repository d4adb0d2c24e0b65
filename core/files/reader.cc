#include "core/files/reader.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/files/gather.h"
#include "core/files/npy.h"
#include "core/files/safetensors.h"
#include "core/text.h"

namespace opchain::files {
namespace {

constexpr std::int64_t kSignatureBytes = 32;
constexpr std::size_t kMaxListedNames = 5;

Result<Contents> read_contents(const InputFile& file) {
  const Result<std::string> start =
      file.read_header(0, std::min(file.size(), kSignatureBytes), kSignatureBytes);
  if (!start.ok()) return start.status();
  if (start->starts_with(npy::kMagic)) return npy::read_header(file);

  // safetensors has no magic string, only JSON in a known place.
  const std::size_t json = start->find_first_not_of(" \t\r\n", safetensors::kLengthBytes);
  if (json != std::string::npos && (*start)[json] == '{') return safetensors::read_header(file);

  if (start->empty()) return file.malformed("the file is empty");
  if (start->starts_with("PK\x03\x04")) {
    return file.malformed("it is a zip archive (.npz or .pt), not an .npy or safetensors file");
  }
  if (start->starts_with("version https://git-lfs")) {
    return file.malformed("it is a Git LFS pointer; `git lfs pull` fetches the file itself");
  }
  return file.malformed("it is not an .npy or safetensors file");
}

template <class Word>
void swap_bytes(std::span<std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Word)) {
    Word word;
    std::memcpy(&word, &bytes[at], sizeof(Word));
    word = std::byteswap(word);
    std::memcpy(&bytes[at], &word, sizeof(Word));
  }
}

void swap_bytes(std::span<std::byte> bytes, std::size_t item) {
  if (item == 2) swap_bytes<std::uint16_t>(bytes);
  if (item == 4) swap_bytes<std::uint32_t>(bytes);
  if (item == 8) swap_bytes<std::uint64_t>(bytes);
}

Dims column_major_strides(const Dims& shape) {
  const Dims reversed = dense_strides(Dims(shape.rbegin(), shape.rend()));
  return Dims(reversed.rbegin(), reversed.rend());
}

class Reader final : public TensorReader {
 public:
  Reader(InputFile file, Contents contents)
      : file_(std::move(file)), contents_(std::move(contents)) {
    positions_.reserve(tensors().size());
    for (const TensorInfo& info : tensors()) positions_.emplace(info.name, positions_.size());
  }

  const std::vector<TensorInfo>& tensors() const override { return contents_.tensors; }

  Result<std::size_t> find(std::string_view name) const override {
    if (const auto found = positions_.find(name); found != positions_.end()) return found->second;
    if (name.empty() && tensors().size() == 1) return std::size_t{0};
    return failure(ErrorCode::kNotFound, "cannot load {}: {}; it holds {}", file_.label(),
                   name.empty() ? "a tensor's name is needed" : "no tensor is named " + quote(name),
                   inventory());
  }

  Result<TensorSpec> spec(std::size_t tensor, const Index& index) const override {
    Result<Selection> selection = locate(tensor, index);
    if (!selection.ok()) return selection.status();
    return TensorSpec{tensors()[tensor].dtype, std::move(selection->shape)};
  }

  Status read(std::size_t tensor, const Index& index, std::byte* out,
              const std::atomic<bool>& abandoned) const override {
    const Result<Selection> selection = locate(tensor, index);
    if (!selection.ok()) return selection.status();
    const Placement& placement = contents_.placements[tensor];
    const DType dtype = tensors()[tensor].dtype;
    OPCHAIN_RETURN_IF_FAILED(gather(file_, placement.offset, *selection, dtype, out, abandoned));

    const std::span bytes(out, TensorSpec{dtype, selection->shape}.bytes());
    if (placement.big_endian) swap_bytes(bytes, item_size(dtype));
    if (dtype == DType::kBool) normalize_bools(bytes);
    return {};
  }

 private:
  Result<Selection> locate(std::size_t tensor, const Index& index) const {
    check_invariant(tensor < tensors().size(), "a tensor's position comes from its reader");
    const TensorInfo& info = tensors()[tensor];
    const Dims shape = TensorSpec::of(info).shape;
    const bool column_major = contents_.placements[tensor].column_major;
    Result<Selection> selection =
        select(shape, column_major ? column_major_strides(shape) : dense_strides(shape), index);
    if (selection.ok()) return selection;
    const Status error = selection.status();
    return failure(error.code(), error.details().cause, "cannot load {}: {}{}", file_.label(),
                   info.name.empty() ? "" : fmt::format("tensor {}: ", quote(info.name)),
                   error.message());
  }

  std::string inventory() const {
    if (tensors().empty()) return "no tensors";
    if (tensors().size() == 1 && tensors()[0].name.empty()) return "one tensor without a name";
    const std::size_t listed = std::min(tensors().size(), kMaxListedNames);
    std::string text;
    for (std::size_t i = 0; i < listed; ++i) text += (i > 0 ? ", " : "") + quote(tensors()[i].name);
    if (listed < tensors().size()) text += fmt::format(" and {} more", tensors().size() - listed);
    return text;
  }

  InputFile file_;
  Contents contents_;
  absl::flat_hash_map<std::string_view, std::size_t> positions_;
};

}  // namespace

Result<std::unique_ptr<TensorReader>> make_reader(InputFile file) {
  Result<Contents> contents = read_contents(file);
  if (!contents.ok()) return contents.status();
  return {std::make_unique<Reader>(std::move(file), std::move(*contents))};
}

}  // namespace opchain::files
