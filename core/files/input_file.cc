#include "core/files/input_file.h"

#include <cerrno>
#include <system_error>

namespace opchain::files {

Status InputFile::read(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_.get(), out.data(), out.size(), offset);
    if (count == 0) return malformed("the file has shrunk since it was opened");
    if (count < 0) {
      if (errno == EINTR) continue;
      return failure(ErrorCode::kIo, "cannot load {}: {}", label_,
                     std::generic_category().message(errno));
    }
    offset += count;
    out = out.subspan(count);
  }
  return {};
}

Result<std::string> InputFile::read_header(std::int64_t offset, std::uint64_t bytes,
                                           std::uint64_t limit_bytes) const {
  if (bytes > limit_bytes) {
    return malformed("its header claims {} bytes, and the limit is {}", bytes, limit_bytes);
  }
  if (static_cast<std::int64_t>(bytes) > size_ - offset) {
    return malformed("the file is cut short: it ends inside its header");
  }
  std::string text(bytes, '\0');
  OPCHAIN_RETURN_IF_FAILED(read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

}  // namespace opchain::files
