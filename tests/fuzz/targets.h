// The fuzz targets. Each takes any bytes, and ends the process if the code under test misbehaves.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace opchain::fuzz {

// What an input got to work, such as the names of ops. It shows a target that has become shallow.
using Reached = std::set<std::string>;

struct Target {
  Reached (*run)(std::string_view input);
  std::vector<std::string> (*seeds)();
};

extern const Target kFiles;
extern const Target kOps;
extern const Target kGraphs;
extern const Target kBulk;

}  // namespace opchain::fuzz
