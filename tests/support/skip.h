// For a test that the system can't run. Catch2 2 knows only passing and failing.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace opchain::testing {

// Ends the program with the status that CTest, which runs one case at a time, reports as skipped.
// Call it before starting anything.
[[noreturn]] inline void skip(const std::string& reason) {
  std::printf("skipped: %s\n", reason.c_str());
  std::exit(77);
}

}  // namespace opchain::testing
