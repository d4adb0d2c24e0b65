#include "core/files/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "core/text.h"

namespace opchain::files::npy {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::int64_t kLengthOffset = kMagic.size() + 2;

struct TypeCode {
  std::string_view code;
  DType dtype;
};
constexpr TypeCode kTypeCodes[] = {
    {"b1", DType::kBool},    {"i1", DType::kInt8},    {"i2", DType::kInt16},
    {"i4", DType::kInt32},   {"i8", DType::kInt64},   {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},  {"u4", DType::kUInt32},  {"u8", DType::kUInt64},
    {"f2", DType::kFloat16}, {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
};

// What NumPy calls the kind of a type code that has no dtype here.
std::string_view kind_name(std::string_view code) {
  if (code == "f12" || code == "f16") return "longdouble";
  // clang-format off
  switch (code.empty() ? '\0' : code.front()) {
    case 'O': return "object";
    case 'S': case 'U': return "string";
    case 'c': return "complex";
    case 'M': return "datetime";
    case 'm': return "timedelta";
    case 'V': return "void";
    default: return "unknown";
  }
  // clang-format on
}

// The few Python literals that a header is made of. None of them nests.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  bool at_end() {
    skip_spaces();
    return rest_.empty();
  }

  std::optional<std::string_view> string() {
    const char mark = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) return {};
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::optional<bool> boolean() {
    if (take("True")) return true;
    if (take("False")) return false;
    return {};
  }

  std::optional<Shape> tuple() {
    if (!take("(")) return {};
    Shape shape;
    for (bool more = true; !take(")"); more = take(",")) {
      std::int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (!more || error != std::errc()) return {};
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2's long integers.
      shape.push_back(extent);
    }
    return shape;
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  std::string_view rest_;
};

struct Fields {
  std::string_view descr;
  bool fortran_order = false;
  Shape shape;
};

Result<Fields> parse(const InputFile& file, std::string_view header) {
  const auto garbled = [&] {
    return file.malformed("its header is not a dict of descr, fortran_order and shape: {}",
                          quote(header.substr(0, header.find_last_not_of(" \n") + 1)));
  };
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;

  Literals in(header);
  if (!in.take("{")) return garbled();
  for (bool more = true; !in.take("}"); more = in.take(",")) {
    const std::optional<std::string_view> key = in.string();
    if (!more || !key || !in.take(":")) return garbled();
    bool valid = false;
    if (*key == "descr") {
      if (in.take("[") || in.take("(")) {
        return file.malformed("its dtype is structured, which is not supported");
      }
      descr = in.string();
      valid = descr.has_value();
    } else if (*key == "fortran_order") {
      fortran_order = in.boolean();
      valid = fortran_order.has_value();
    } else if (*key == "shape") {
      shape = in.tuple();
      valid = shape.has_value();
    }
    if (!valid) return garbled();
  }
  if (!in.at_end() || !descr || !fortran_order || !shape) return garbled();
  return Fields{*descr, *fortran_order, std::move(*shape)};
}

Result<DType> parse_dtype(const InputFile& file, std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* known = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (known != std::end(kTypeCodes)) return known->dtype;
  return file.malformed("its dtype is {} ({}), which is not supported", kind_name(code),
                        quote(descr));
}

}  // namespace

Result<Contents> read_header(const InputFile& file) {
  const Result<std::string> version = file.read_header(kMagic.size(), 2, kMaxHeaderBytes);
  if (!version.ok()) return version.status();
  const int major = static_cast<unsigned char>((*version)[0]);
  const int minor = static_cast<unsigned char>((*version)[1]);
  if (major < 1 || major > 3 || minor != 0) {
    return file.malformed(".npy version {}.{} is not supported, only 1.0 to 3.0", major, minor);
  }

  // Version 2 widens the length. Version 3 allows UTF-8, which only structured dtypes need.
  const std::int64_t width = major == 1 ? 2 : 4;
  const Result<std::string> length_field = file.read_header(kLengthOffset, width, kMaxHeaderBytes);
  if (!length_field.ok()) return length_field.status();
  std::uint32_t length = 0;
  std::memcpy(&length, length_field->data(), width);
  const Result<std::string> header =
      file.read_header(kLengthOffset + width, length, kMaxHeaderBytes);
  if (!header.ok()) return header.status();

  const Result<Fields> fields = parse(file, *header);
  if (!fields.ok()) return fields.status();
  const Result<DType> dtype = parse_dtype(file, fields->descr);
  if (!dtype.ok()) return dtype.status();
  const TensorInfo info{"", *dtype, fields->shape};
  const TensorSpec spec = TensorSpec::of(info);
  if (const Status valid = validate(spec); !valid.ok()) {
    return file.malformed("{}", valid.message());
  }

  const Placement placement{.offset = kLengthOffset + width + length,
                            .bytes = static_cast<std::int64_t>(spec.bytes()),
                            .column_major = fields->fortran_order,
                            .big_endian = fields->descr.starts_with('>')};
  // More may follow, since np.save can append to an open file.
  if (placement.bytes > file.size() - placement.offset) {
    return file.malformed("the file is cut short: {} needs {} bytes, and {} follow the header",
                          to_string(spec), placement.bytes, file.size() - placement.offset);
  }
  return Contents{{info}, {placement}};
}

Result<Blueprint> plan(std::span<const TensorInfo> tensors) {
  if (tensors.size() != 1 || !tensors[0].name.empty()) {
    return invalid("an .npy file holds one tensor without a name; use .safetensors");
  }
  const TensorSpec spec = TensorSpec::of(tensors[0]);
  const auto* known = std::ranges::find(kTypeCodes, spec.dtype, &TypeCode::dtype);
  if (known == std::end(kTypeCodes)) {
    return invalid("the .npy format has no {}; use .safetensors", to_string(spec.dtype));
  }

  std::string dict =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
                  item_size(spec.dtype) == 1 ? '|' : '<', known->code, to_string(spec.shape));
  dict.append(kAlignment - 1 - ((kLengthOffset + 2 + dict.size()) % kAlignment), ' ');
  dict += '\n';
  // Limits::kMaxRank keeps the length within the 16 bits of version 1.
  std::string header(kMagic);
  header += {1, 0, static_cast<char>(dict.size() % 256), static_cast<char>(dict.size() / 256)};
  header += dict;
  const Placement placement{static_cast<std::int64_t>(header.size()),
                            static_cast<std::int64_t>(spec.bytes())};
  return Blueprint{std::move(header), {placement}};
}

}  // namespace opchain::files::npy
