#include "client/ctl/screen.h"

#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/system/environment.h"

namespace opchain::ctl {
namespace {

using Lines = std::vector<std::string>;

// The alternate screen, without a cursor, and without wrapping, which wide characters would cause.
constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";
constexpr std::string_view kHome = "\x1b[H";
constexpr std::string_view kEraseLine = "\x1b[K";
constexpr std::string_view kEraseBelow = "\x1b[J";

void stop_for_a_while(int /*signal*/) {
  write_directly(STDOUT_FILENO, kLeave);
  std::raise(SIGSTOP);
  write_directly(STDOUT_FILENO, kEnter);
}

std::string_view first_characters(std::string_view utf8, std::size_t count) {
  const auto starts_one_too_many = [&](char byte) { return (byte & 0xc0) != 0x80 && count-- == 0; };
  return {utf8.begin(), std::ranges::find_if(utf8, starts_one_too_many)};
}

Lines fit(std::string_view text, std::size_t rows) {
  std::vector<Lines> paragraphs;
  std::vector<std::size_t> heights;
  for (const auto paragraph : absl::StrSplit(std::string(text), "\n\n")) {
    paragraphs.push_back(absl::StrSplit(paragraph, '\n', absl::SkipEmpty()));
    heights.push_back(paragraphs.back().size());
  }
  const std::size_t gaps = paragraphs.size() - 1;
  for (std::size_t used = std::reduce(heights.begin(), heights.end(), gaps); used > rows; --used) {
    std::size_t& tallest = *std::ranges::max_element(heights);
    if (tallest <= 2) break;
    --tallest;
  }

  Lines lines;
  for (std::size_t i = 0; i < paragraphs.size(); ++i) {
    Lines& paragraph = paragraphs[i];
    if (const std::size_t lost = paragraph.size() - heights[i]; lost > 0) {
      paragraph.resize(heights[i]);
      paragraph.back() = fmt::format("... and {} more", lost + 1);
    }
    if (i > 0) lines.emplace_back();
    lines.append_range(paragraph);
  }
  lines.resize(std::min(lines.size(), rows));
  return lines;
}

}  // namespace

bool Screen::available() {
  const std::string kind = environment_variable("TERM");
  return ::isatty(STDOUT_FILENO) == 1 && !kind.empty() && kind != "dumb";
}

Screen::Screen()
    : last_words_(STDOUT_FILENO, std::string(kLeave)),
      previous_stop_handler_(std::signal(SIGTSTP, stop_for_a_while)) {
  write_directly(STDOUT_FILENO, kEnter);
}

Screen::~Screen() {
  std::signal(SIGTSTP, previous_stop_handler_);
  write_directly(STDOUT_FILENO, kLeave);
}

void Screen::show(std::string_view text) {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) {
    size.ws_row = 24;
    size.ws_col = 80;
  }
  // Each line is erased as it is replaced, because erasing all at once flickers. That comes before
  // its text, as it would take the last character of a full line along.
  const Lines lines = fit(text, size.ws_row);
  std::string output(kHome);
  for (std::size_t row = 0; row < lines.size(); ++row) {
    if (row > 0) output += '\n';
    output += row + 1 < lines.size() ? kEraseLine : kEraseBelow;
    output += first_characters(lines[row], size.ws_col);
  }
  write_directly(STDOUT_FILENO, output);
}

}  // namespace opchain::ctl
