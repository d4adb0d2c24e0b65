#include "core/system/small_file.h"

#include <cerrno>
#include <cstdio>
#include <memory>

#include "core/text.h"

namespace opchain {

Result<std::string> read_small_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const auto unreadable = [&](int error) {
    return failure(error == ENOENT ? ErrorCode::kNotFound : ErrorCode::kIo, "cannot read {}: {}",
                   quote(path.native()), std::generic_category().message(error));
  };
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "re"));
  if (!file) return unreadable(errno);

  std::string text(max_bytes + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (std::ferror(file.get()) != 0) return unreadable(errno);
  if (text.size() > max_bytes) {
    return failure(ErrorCode::kBadFile, "cannot read {}: it is larger than {}",
                   quote(path.native()), format_bytes(max_bytes));
  }
  return text;
}

}  // namespace opchain
