#include "core/system/shared_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cstring>
#include <system_error>

namespace opchain {
namespace {

// A message with room for exactly one descriptor. The kernel closes any others.
struct Envelope {
  Envelope(const char* data, std::size_t bytes) : body{const_cast<char*>(data), bytes} {}

  iovec body;
  alignas(cmsghdr) char control[CMSG_LEN(sizeof(int))] = {};
  msghdr message{nullptr, 0, &body, 1, control, sizeof control, 0};
};

}  // namespace

Descriptor make_shared_file(std::size_t bytes) {
  // Growing a file past this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes > limit.rlim_cur) return {};
  Descriptor file(memfd_create("opchain", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // The mode keeps another user from opening it afresh for writing.
  const bool sealed =
      file && ftruncate(file.get(), static_cast<off_t>(bytes)) == 0 &&
      fchmod(file.get(), S_IRUSR) == 0 &&
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  return sealed ? std::move(file) : Descriptor();
}

Descriptor reopen_read_only(int file) {
  return Descriptor(open(fmt::format("/proc/self/fd/{}", file).c_str(), O_RDONLY | O_CLOEXEC));
}

Result<Mapping> map_shared_file(const Descriptor& file, bool writable) {
  // A hole in a file of huge pages can raise SIGBUS too.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct statfs system = {};
  struct stat status = {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(file.get(), &system) != 0 ||
      system.f_type != TMPFS_MAGIC || fstat(file.get(), &status) != 0) {
    return invalid("its shared memory is not a sealed memfd");
  }
  const auto bytes = static_cast<std::size_t>(status.st_size);
  void* const start =
      mmap(nullptr, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) {
    return failure(ErrorCode::kIo, "its shared memory can't be mapped: {}",
                   std::generic_category().message(errno));
  }
  return Mapping{{static_cast<std::byte*>(start), [bytes](void* data) { munmap(data, bytes); }},
                 bytes};
}

ssize_t send_with_file(int socket, std::span<const char> bytes, int file) {
  Envelope envelope(bytes.data(), bytes.size());
  cmsghdr& header = *CMSG_FIRSTHDR(&envelope.message);
  header.cmsg_len = sizeof envelope.control;
  header.cmsg_level = SOL_SOCKET;
  header.cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(&header), &file, sizeof file);
  if (file < 0) envelope.message.msg_controllen = 0;
  return sendmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t receive_with_file(int socket, std::span<char> bytes, Descriptor& file) {
  Envelope envelope(bytes.data(), bytes.size());
  const ssize_t count = recvmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  const cmsghdr* const header = count < 0 ? nullptr : CMSG_FIRSTHDR(&envelope.message);
  int received = -1;
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&received, CMSG_DATA(header), sizeof received);
  }
  file = Descriptor(received);
  if (count < 0 || (envelope.message.msg_flags & MSG_CTRUNC) == 0) return count;
  // There was no descriptor left for it, and the next file mustn't be taken for this one.
  errno = EMFILE;
  return -1;
}

}  // namespace opchain
