// Where the tests find what they start, in a build tree and in a bundle alike.
#pragma once

#include <filesystem>
#include <string>

namespace opchain::testing {

// `path` is from the top of the tree, such as "bin/opchaind". This program is in tests/bin.
inline std::string built(const char* path) {
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe");
  return self.parent_path().parent_path().parent_path() / path;
}

}  // namespace opchain::testing
