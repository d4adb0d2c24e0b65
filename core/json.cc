#include "core/json.h"

#include <absl/strings/str_replace.h>

#include "core/text.h"

namespace opchain {

// As printable() leaves no control character and no invalid byte, two escapes make it JSON.
std::string json_string(std::string_view text) {
  return '"' + absl::StrReplaceAll(printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}}) + '"';
}

}  // namespace opchain
