// The JSON of a safetensors header. It knows the schema, and nothing of what the values mean.
#pragma once

#include <opchain/shape.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"

namespace opchain::files::safetensors {

// The one key of a header that is not a tensor's name.
inline constexpr std::string_view kMetadataKey = "__metadata__";

struct Entry {
  std::string name;
  std::string dtype = {};
  Shape shape = {};
  // Begin and end, counted from the end of the header.
  std::vector<std::int64_t> data_offsets = {};
};

// Names are distinct, no number is negative, and there are two data_offsets. An error gives the
// reason alone.
Result<std::vector<Entry>> parse_entries(std::string_view json);
// The names must be UTF-8.
std::string print_entries(std::span<const Entry> entries);

}  // namespace opchain::files::safetensors
