#include "core/files/safetensors.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "core/files/safetensors_json.h"
#include "core/limits.h"
#include "core/text.h"

namespace opchain::files::safetensors {
namespace {

// The largest item size.
constexpr std::size_t kDataAlignment = 8;

struct TypeName {
  std::string_view code;
  DType dtype;
};
constexpr TypeName kTypeNames[] = {
    {"BOOL", DType::kBool},   {"I8", DType::kInt8},       {"I16", DType::kInt16},
    {"I32", DType::kInt32},   {"I64", DType::kInt64},     {"U8", DType::kUInt8},
    {"U16", DType::kUInt16},  {"U32", DType::kUInt32},    {"U64", DType::kUInt64},
    {"F16", DType::kFloat16}, {"BF16", DType::kBFloat16}, {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
};

// The positions of `items`, stably ordered by `key`.
template <class T, class Key>
std::vector<std::size_t> order_by(std::span<const T> items, Key key) {
  std::vector<std::size_t> order(items.size());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return key(items[i]); });
  return order;
}

Result<TensorInfo> check_entry(const InputFile& file, const Entry& entry) {
  const auto* known = std::ranges::find(kTypeNames, entry.dtype, &TypeName::code);
  if (known == std::end(kTypeNames)) {
    return file.malformed("tensor {} has dtype {}, which is not supported", quote(entry.name),
                          quote(entry.dtype));
  }
  TensorInfo info{entry.name, known->dtype, entry.shape};
  const TensorSpec spec = TensorSpec::of(info);
  if (const Status valid = validate(spec); !valid.ok()) {
    return file.malformed("tensor {}: {}", quote(entry.name), valid.message());
  }
  const std::int64_t begin = entry.data_offsets[0];
  const std::int64_t end = entry.data_offsets[1];
  if (end - begin != static_cast<std::int64_t>(spec.bytes())) {
    return file.malformed("tensor {} is {}, which takes {} bytes, but its range is [{}, {})",
                          quote(entry.name), to_string(spec), spec.bytes(), begin, end);
  }
  return info;
}

// The format wants every byte to belong to one tensor, so that a file can hide nothing.
Status check_coverage(const InputFile& file, std::span<const Entry> entries,
                      std::int64_t data_bytes) {
  const auto range = [](const Entry& entry) {
    return std::pair(entry.data_offsets[0], entry.data_offsets[1]);
  };
  std::int64_t covered = 0;
  std::string_view previous;
  for (const std::size_t i : order_by(entries, range)) {
    const std::string& name = entries[i].name;
    const auto [begin, end] = range(entries[i]);
    if (begin < covered) {
      return file.malformed("tensor {} overlaps tensor {}", quote(name), quote(previous));
    }
    if (begin > covered) {
      return file.malformed("bytes [{}, {}), before tensor {}, belong to no tensor", covered, begin,
                            quote(name));
    }
    if (end > data_bytes) {
      return file.malformed("the file is cut short: tensor {} ends at byte {} of {}", quote(name),
                            end, data_bytes);
    }
    covered = end;
    previous = name;
  }
  if (covered < data_bytes) {
    return file.malformed("bytes [{}, {}), at the end, belong to no tensor", covered, data_bytes);
  }
  return {};
}

// `start` is where the header ends.
std::vector<Placement> placements_of(std::span<const Entry> entries, std::int64_t start) {
  std::vector<Placement> placements;
  for (const Entry& entry : entries) {
    const std::int64_t begin = entry.data_offsets[0];
    placements.push_back({start + begin, entry.data_offsets[1] - begin});
  }
  return placements;
}

Status check_names(std::span<const TensorInfo> tensors) {
  absl::flat_hash_set<std::string> names;
  for (const TensorInfo& tensor : tensors) {
    if (tensor.name == kMetadataKey) return invalid("the name {} is reserved", quote(tensor.name));
    if (!is_utf8(tensor.name)) return invalid("the name {} is not valid UTF-8", quote(tensor.name));
    if (!names.insert(tensor.name).second) {
      return invalid("two tensors are named {}", quote(tensor.name));
    }
  }
  return {};
}

}  // namespace

Result<Contents> read_header(const InputFile& file) {
  std::uint64_t length = 0;
  OPCHAIN_RETURN_IF_FAILED(file.read(0, std::as_writable_bytes(std::span(&length, 1))));
  const Result<std::string> json = file.read_header(kLengthBytes, length, kMaxHeaderBytes);
  if (!json.ok()) return json.status();
  const Result<std::vector<Entry>> entries = parse_entries(*json);
  if (!entries.ok()) return file.malformed("{}", entries.status().message());

  Contents contents;
  for (const Entry& entry : *entries) {
    Result<TensorInfo> info = check_entry(file, entry);
    if (!info.ok()) return info.status();
    contents.tensors.push_back(std::move(*info));
  }
  const std::int64_t start = kLengthBytes + static_cast<std::int64_t>(length);
  OPCHAIN_RETURN_IF_FAILED(check_coverage(file, *entries, file.size() - start));
  contents.placements = placements_of(*entries, start);
  return contents;
}

Result<Blueprint> plan(std::span<const TensorInfo> tensors) {
  OPCHAIN_RETURN_IF_FAILED(check_names(tensors));

  // Readers that map the file need aligned elements, and the format allows no padding between
  // tensors. So the widest dtypes go first.
  const auto narrowness = [](const TensorInfo& info) {
    return kDataAlignment - item_size(info.dtype);
  };
  std::vector<Entry> entries(tensors.size());
  std::int64_t end = 0;
  for (const std::size_t i : order_by(tensors, narrowness)) {
    const TensorInfo& tensor = tensors[i];
    const std::int64_t begin = end;
    end += static_cast<std::int64_t>(TensorSpec::of(tensor).bytes());
    if (end > Limits::kMaxTensorBytes) return invalid("the tensors exceed 2^60 bytes together");
    const auto* known = std::ranges::find(kTypeNames, tensor.dtype, &TypeName::dtype);
    entries[i] = {tensor.name, std::string(known->code), tensor.shape, {begin, end}};
  }

  std::string json = print_entries(entries);
  json.append((kDataAlignment - (json.size() % kDataAlignment)) % kDataAlignment, ' ');
  if (json.size() > kMaxHeaderBytes) {
    return invalid("the header would take {} bytes, and the limit is {}", json.size(),
                   kMaxHeaderBytes);
  }

  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(std::uint64_t{json.size()});
  return Blueprint{std::string(length.begin(), length.end()) + json,
                   placements_of(entries, kLengthBytes + std::ssize(json))};
}

}  // namespace opchain::files::safetensors
