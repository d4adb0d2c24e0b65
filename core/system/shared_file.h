// Memory that processes of one host share: memfds, and their way over a Unix socket.
#pragma once

#include <memory>
#include <span>

#include "core/status.h"
#include "core/system/descriptor.h"

namespace opchain {

// Its size is sealed, so that no process that maps it can shrink it under another and cause a
// SIGBUS. Unset if the system refuses.
Descriptor make_shared_file(std::size_t bytes);
// Another descriptor of it, through which nothing can be written.
Descriptor reopen_read_only(int file);

struct Mapping {
  std::shared_ptr<std::byte> data;
  std::size_t bytes = 0;
};
// All of a file from another process. It is refused unless it is as make_shared_file() makes them.
Result<Mapping> map_shared_file(const Descriptor& file, bool writable);

// As send() and recv(), without blocking or a signal. `file` may be -1, and come back unset.
ssize_t send_with_file(int socket, std::span<const char> bytes, int file);
ssize_t receive_with_file(int socket, std::span<char> bytes, Descriptor& file);

}  // namespace opchain
