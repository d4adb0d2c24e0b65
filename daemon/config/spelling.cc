#include "daemon/config/spelling.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace opchain::daemon {
namespace {

std::string letters(std::string_view name) {
  std::string text(name.substr(name.rfind('.') + 1));
  std::erase_if(text, [](unsigned char c) { return !absl::ascii_isalnum(c); });
  return absl::AsciiStrToLower(text);
}

// Levenshtein's, keeping one row of the table.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::ranges::iota(row, 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string near_miss(std::string_view typed, std::span<const std::string> names) {
  constexpr std::size_t kMostEdits = 2;
  const std::string word = letters(typed);
  if (word.size() <= kMostEdits) return "";

  std::string best;
  std::size_t fewest = kMostEdits + 1;
  for (const std::string& name : names) {
    const std::string candidate = letters(name);
    std::size_t edits = edit_distance(word, candidate);
    if (candidate.starts_with(word) || word.starts_with(candidate)) {
      edits = std::min(edits, kMostEdits);
    }
    if (edits < fewest) {
      fewest = edits;
      best = name;
    }
  }
  return best;
}

}  // namespace opchain::daemon
