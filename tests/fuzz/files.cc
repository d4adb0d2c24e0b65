// The .npy and safetensors readers. An input is some choices, and then a file or its header.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "core/files/npy.h"
#include "core/files/reader.h"
#include "core/files/safetensors.h"
#include "core/ops/indexing.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/targets.h"

namespace opchain::fuzz {
namespace {

constexpr std::size_t kChoiceBytes = 64;
// More than the scratch memory of a partial read.
constexpr std::size_t kMaxDataBytes = 3 * kMiB;
constexpr std::int64_t kSampledElements = 16;

// The first choice. All but the first spare the fuzzer from keeping lengths in step.
enum Form : char { kWholeFile, kNpyHeader, kSafetensorsHeader, kNpyLayout, kForms };

std::string_view data(std::size_t bytes) {
  static const std::string all = noise(kMaxDataBytes, 0);
  return std::string_view(all).substr(0, bytes);
}

std::string with_length(std::string_view header, std::size_t width) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), width).append(header);
}

std::string npy_header(std::string_view dict, char version) {
  return fmt::format("{}{}{}{}", files::npy::kMagic, version, '\0',
                     with_length(dict, version == 1 ? 2 : 4));
}

// A tensor that is large enough for every way of gathering a part of it.
std::pair<std::string, std::size_t> npy_layout(Choices& choices) {
  const std::size_t item = choices.pick({1, 2, 4, 8});
  std::size_t bytes = item;
  Dims shape(choices.below(5));
  for (std::int64_t& extent : shape) {
    const std::size_t most = choices.pick<std::size_t>({4, 100, 5000, kMaxDataBytes});
    extent = 1 + static_cast<std::int64_t>(choices.below(std::min(most, kMaxDataBytes / bytes)));
    bytes *= extent;
  }
  const char order = choices.pick({'<', '>'});
  return {npy_header(fmt::format("{{'descr': '{}u{}', 'fortran_order': {}, 'shape': {}}}", order,
                                 item, choices.pick({"False", "True"}), to_string(shape)),
                     1),
          bytes};
}

// The start of a file, and how many bytes of noise follow.
std::pair<std::string, std::size_t> compose(Choices& choices, std::string_view text) {
  switch (choices.below(kForms)) {
    case kNpyHeader:
      return {npy_header(text, choices.pick<char>({1, 2, 3})), 4 * kKiB};
    case kSafetensorsHeader:
      return {with_length(text, files::safetensors::kLengthBytes), choices.below(256)};
    case kNpyLayout:
      return npy_layout(choices);
    default:
      return {std::string(text), 0};
  }
}

Result<std::unique_ptr<TensorReader>> open(std::string_view start, std::string_view rest) {
  Descriptor file(::memfd_create("input", MFD_CLOEXEC));
  for (const std::string_view part : {start, rest}) {
    check_invariant(::write(file.get(), part.data(), part.size()) == std::ssize(part),
                    "the input can be written");
  }
  return files::make_reader({std::move(file), std::ssize(start) + std::ssize(rest), "the input"});
}

std::vector<std::byte> read(const TensorReader& reader, std::size_t tensor, const Index& index) {
  std::vector<std::byte> bytes(reader.spec(tensor, index)->bytes());
  check_invariant(reader.read(tensor, index, bytes.data(), false).ok(),
                  "what has a spec can be read");
  return bytes;
}

// The index of one element of a row-major tensor.
Index index_at(std::int64_t position, const Dims& shape) {
  Index index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return index;
}

// A part is gathered in many ways, and a single element in just one.
void check_part(const TensorReader& reader, std::size_t tensor, const Index& index) {
  const TensorSpec whole = TensorSpec::of(reader.tensors()[tensor]);
  const Result<TensorSpec> spec = reader.spec(tensor, index);
  if (!spec.ok()) return;
  const std::vector<std::byte> part = read(reader, tensor, index);
  const Selection selection = *select(whole.shape, dense_strides(whole.shape), index);
  const std::size_t item = item_size(whole.dtype);
  const std::int64_t samples = std::min(spec->size(), kSampledElements);
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    const std::int64_t at = sample * (spec->size() - 1) / std::max<std::int64_t>(samples - 1, 1);
    const Selection one = *select(spec->shape, selection.strides, index_at(at, spec->shape));
    const std::vector<std::byte> element =
        read(reader, tensor, index_at(selection.offset + one.offset, whole.shape));
    check_invariant(std::memcmp(element.data(), &part[at * item], item) == 0,
                    "a part has the elements that its index selects");
  }
}

Reached run(std::string_view input) {
  Choices all(input);
  Choices choices(all.bytes(kChoiceBytes));
  const auto [start, data_bytes] = compose(choices, all.rest());
  const Result<std::unique_ptr<TensorReader>> opened = open(start, data(data_bytes));
  if (!opened.ok()) {
    check_invariant(opened.status().code() == ErrorCode::kBadFile, "a refusal is kBadFile");
    return {};
  }
  const TensorReader& reader = **opened;
  static_cast<void>(reader.find(choices.flip() ? "absent" : ""));
  for (std::size_t tensor = 0; tensor < reader.tensors().size(); ++tensor) {
    const TensorInfo& info = reader.tensors()[tensor];
    const TensorSpec spec = TensorSpec::of(info);
    check_invariant(validate(spec).ok() && spec.bytes() <= start.size() + data_bytes,
                    "a tensor lies within its file");
    check_invariant(*reader.find(info.name) == tensor, "a tensor is found by its name");
    check_part(reader, tensor, choices.index(spec.shape));
  }
  return {start.starts_with(files::npy::kMagic) ? "npy" : "safetensors"};
}

std::vector<std::string> seeds() {
  std::vector<std::string> seeds;
  const auto add = [&](Form form, std::string_view text) {
    seeds.push_back(static_cast<char>(form) + noise(kChoiceBytes - 1, seeds.size()).append(text));
  };
  // The tensors fill the data that follows their header.
  const auto add_safetensors = [&](std::string_view json, char data_bytes) {
    add(kSafetensorsHeader, json);
    seeds.back()[1] = data_bytes;
  };

  std::vector<TensorInfo> tensors;
  for (int code = 1; code <= static_cast<int>(DType::kFloat64); ++code) {
    const TensorInfo tensor{"", static_cast<DType>(code), {2, code % 3, 3}};
    if (const Result<files::Blueprint> npy = files::npy::plan({&tensor, 1}); npy.ok()) {
      add(kWholeFile, npy->header + noise(npy->placements[0].bytes, 0));
    }
    tensors.push_back({fmt::format("t{}", code), tensor.dtype, tensor.shape});
  }
  const files::Blueprint all = *files::safetensors::plan(tensors);
  std::size_t bytes = 0;
  for (const files::Placement& placement : all.placements) bytes += placement.bytes;
  add(kWholeFile, all.header + noise(bytes, 0));

  add(kNpyHeader, "{'descr': '>f4', 'fortran_order': True, 'shape': (3L, 4L, 5L), }\n");
  add(kNpyHeader, R"({"shape": (0, 1152921504606846976), "descr": "|b1", "fortran_order": False})");
  add(kNpyHeader, "{'descr': [('a', '<i2')], 'fortran_order': False, 'shape': ()}");
  add_safetensors(R"({"__metadata__":{"format":"pt"},"a":{"dtype":"I16","shape":[2,3],)"
                  R"("data_offsets":[0,12],"more":[{"x":null},-1.5e3,true]}})",
                  12);
  add_safetensors(R"({"\u00e9\ud83d\ude00":{"dtype":"BOOL","shape":[],"data_offsets":[0,1]},)"
                  R"("":{"shape":[0,7],"data_offsets":[1,1],"dtype":"F64"}})",
                  1);
  for (int count = 0; count < 64; ++count) add(kNpyLayout, "");
  return seeds;
}

}  // namespace

const Target kFiles{run, seeds};

}  // namespace opchain::fuzz
