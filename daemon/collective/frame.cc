#include "daemon/collective/frame.h"

#include <cstring>

#include "proto/convert.h"

namespace opchain::daemon {
namespace {

// Once a read has failed, every later one does.
class Reader {
 public:
  explicit Reader(std::string_view& bytes) : bytes_(bytes) {}

  bool ok() const { return ok_; }

  std::int64_t next(std::int64_t least, std::int64_t most) {
    std::int64_t value = least;
    ok_ = ok_ && bytes_.size() >= sizeof value;
    if (!ok_) return least;
    std::memcpy(&value, bytes_.data(), sizeof value);
    bytes_.remove_prefix(sizeof value);
    ok_ = value >= least && value <= most;
    return ok_ ? value : least;
  }
  template <class Enum>
  Enum next(Enum first, Enum last) {
    return static_cast<Enum>(
        next(static_cast<std::int64_t>(first), static_cast<std::int64_t>(last)));
  }
  std::int64_t count(std::size_t most) {
    return next(std::int64_t{0}, static_cast<std::int64_t>(most));
  }
  Dims list(std::size_t most) {
    Dims values(count(most));
    for (std::int64_t& value : values) value = count(Limits::kMaxTensorBytes);
    return values;
  }

 private:
  std::string_view& bytes_;
  bool ok_ = true;
};

}  // namespace

std::string signature_of(const Agreement& call) {
  std::string bytes;
  bytes.reserve(128);
  const auto add = [&](auto value) {
    const auto word = static_cast<std::int64_t>(value);
    bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
  };
  const auto add_list = [&](const Dims& list) {
    add(list.size());
    for (const std::int64_t value : list) add(value);
  };
  add(call.kind);
  add(call.reduction);
  add(call.root);
  add_list(call.counts);
  add(call.wholes.size());
  for (const TensorSpec& whole : call.wholes) {
    add(whole.dtype);
    add_list(whole.shape);
  }
  return bytes;
}

std::optional<Agreement> read_signature(std::string_view& bytes, std::uint32_t ranks) {
  Reader reader(bytes);
  Agreement call{.kind = reader.next(Collective::kAllReduce, Collective::kSend),
                 .reduction = reader.next(Reduction::kSum, Reduction::kXor),
                 .ranks = ranks,
                 .root = static_cast<std::int32_t>(reader.count(ranks - 1)),
                 .counts = reader.list(std::size_t{ranks} * ranks)};
  for (std::int64_t left = reader.count(Limits::kMaxOperands); left > 0 && reader.ok(); --left) {
    call.wholes.push_back(
        {reader.next(DType::kBool, DType::kFloat64), reader.list(Limits::kMaxRank)});
    if (!validate(call.wholes.back()).ok()) return std::nullopt;
  }
  if (!reader.ok() || call.wholes.empty() != (call.kind == Collective::kBarrier))
    return std::nullopt;
  return call;
}

std::string encode_error(const Status& error) {
  v1::Error encoded;
  wire::encode(error, encoded);
  return encoded.SerializeAsString();
}

Status decode_error(std::string_view body) {
  v1::Error encoded;
  if (encoded.ParseFromArray(body.data(), static_cast<int>(body.size())))
    return wire::decode(encoded);
  return failure(ErrorCode::kFailed, "another rank failed, and its error can't be read");
}

}  // namespace opchain::daemon
