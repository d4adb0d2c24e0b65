#include "core/files/safetensors_json.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <bitset>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/files/safetensors.h"
#include "core/limits.h"
#include "core/text.h"

namespace opchain::files::safetensors {
namespace {

using Json = nlohmann::json;

// Builds entries straight from the parser's events. A document tree would take tens of times the
// header's size in memory, and would hide repeated keys.
class EntryCollector final : public Json::json_sax_t {
 public:
  Result<std::vector<Entry>> collect(std::string_view json) && {
    if (!Json::sax_parse(json, this)) return error_;
    return std::move(entries_);
  }

  bool null() override { return (depth_ == kInHeader && in_metadata_) || other(); }
  bool boolean(bool) override { return other(); }
  bool number_integer(std::int64_t) override { return other(); }
  bool number_float(double, const std::string&) override { return other(); }
  bool binary(Json::binary_t&) override { return other(); }

  bool number_unsigned(std::uint64_t value) override {
    if (depth_ != kInField || !in_list()) return other();
    Entry& entry = entries_.back();
    std::vector<std::int64_t>& list = field_ == kShape ? entry.shape : entry.data_offsets;
    if (value > std::numeric_limits<std::int64_t>::max()) return refuse_field("is too large");
    if (list.size() == Limits::kMaxRank) return refuse_field("has too many entries");
    list.push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (depth_ != kInEntry) return other();
    if (in_metadata_) return true;
    if (field_ != kDType) return other();
    entries_.back().dtype = std::move(value);
    return true;
  }

  bool key(std::string& key) override {
    if (depth_ == kInHeader) return begin_entry(std::move(key));
    if (depth_ != kInEntry || in_metadata_) return true;
    field_ = static_cast<Field>(std::ranges::find(kFieldNames, key) - std::begin(kFieldNames));
    if (field_ == kIgnored) return true;
    if (seen_[field_]) return refuse_field("is given twice");
    seen_.set(field_);
    return true;
  }

  bool start_object(std::size_t) override { return (depth_ <= kInHeader || other()) && descend(); }
  bool end_object() override { return --depth_ != kInHeader || in_metadata_ || end_entry(); }

  bool start_array(std::size_t) override {
    return ((depth_ == kInEntry && in_list()) || other()) && descend();
  }
  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    return refuse(invalid("its header is not valid JSON, at byte {}", kLengthBytes + position - 1));
  }

 private:
  static constexpr int kInHeader = 1;
  static constexpr int kInEntry = 2;
  static constexpr int kInField = 3;
  enum Field { kDType, kShape, kDataOffsets, kIgnored };
  static constexpr std::string_view kFieldNames[] = {"dtype", "shape", "data_offsets"};

  bool in_list() const { return field_ == kShape || field_ == kDataOffsets; }

  bool begin_entry(std::string name) {
    if (!names_.insert(name).second) return refuse(invalid("{} is listed twice", quote(name)));
    in_metadata_ = name == kMetadataKey;
    field_ = kIgnored;
    seen_.reset();
    if (!in_metadata_) entries_.push_back({std::move(name)});
    return true;
  }

  bool end_entry() {
    for (const Field field : {kDType, kShape, kDataOffsets}) {
      field_ = field;
      if (!seen_[field]) return refuse_field("is missing");
    }
    return entries_.back().data_offsets.size() == 2 || refuse_field("must be a begin and an end");
  }

  // A value that the schema has no place for, which is allowed only within an unknown field.
  bool other() {
    if (depth_ < kInHeader) return refuse(invalid("its header is not a JSON object"));
    if (in_metadata_) return refuse(invalid("{} must map strings to strings", kMetadataKey));
    if (depth_ == kInHeader) {
      return refuse(invalid("tensor {} is not a JSON object", quote(entries_.back().name)));
    }
    return field_ == kIgnored ||
           refuse_field(in_list() ? "must be a list of whole numbers from 0" : "must be a string");
  }

  bool descend() {
    return ++depth_ <= kMaxNesting ||
           refuse(invalid("its header nests more than {} levels deep", kMaxNesting));
  }

  bool refuse_field(std::string_view fault) {
    return refuse(
        invalid("tensor {}: {} {}", quote(entries_.back().name), kFieldNames[field_], fault));
  }
  bool refuse(Status error) {
    error_ = std::move(error);
    return false;
  }

  std::vector<Entry> entries_;
  absl::flat_hash_set<std::string> names_;
  Status error_;
  int depth_ = 0;
  bool in_metadata_ = false;
  Field field_ = kIgnored;
  std::bitset<kIgnored> seen_;
};

}  // namespace

Result<std::vector<Entry>> parse_entries(std::string_view json) {
  // The parser would take one for the end of its input, and ignore what follows.
  if (json.contains('\0')) return invalid("its header holds a NUL byte");
  return EntryCollector().collect(json);
}

std::string print_entries(std::span<const Entry> entries) {
  std::string json = "{";
  for (const Entry& entry : entries) {
    if (json.size() > 1) json += ',';
    json +=
        fmt::format(R"({}:{{"dtype":"{}","shape":{},"data_offsets":{}}})", Json(entry.name).dump(),
                    entry.dtype, Json(entry.shape).dump(), Json(entry.data_offsets).dump());
  }
  return json + '}';
}

}  // namespace opchain::files::safetensors
