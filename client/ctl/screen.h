// The terminal on standard output, taken over for a live view.
#pragma once

#include <string_view>

#include "client/ctl/last_words.h"

namespace opchain::ctl {

// What the terminal showed before comes back at the end, on Ctrl-C, and while Ctrl-Z has stopped
// the process.
class Screen {
 public:
  // False for a file, a pipe, or a terminal that knows no escape sequences.
  static bool available();

  Screen();
  ~Screen();

  // Replaces what is shown. Lines are cut at the right edge, and if there are too many, the longest
  // paragraphs lose their last ones.
  void show(std::string_view text);

 private:
  LastWords last_words_;
  void (*previous_stop_handler_)(int);
};

}  // namespace opchain::ctl
