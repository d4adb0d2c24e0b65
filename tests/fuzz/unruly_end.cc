#include "tests/fuzz/unruly_end.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "core/limits.h"
#include "proto/bulk/conversation.h"
#include "proto/bulk/shared_pipe.h"
#include "tests/fuzz/damage.h"
#include "tests/fuzz/simulated_loop.h"

namespace opchain::fuzz {
namespace {

constexpr std::size_t kRingBytes = 64 * kKiB;
// Both ends' counts and flags lie within so many bytes, at multiples of this.
constexpr std::size_t kControlBytes = 768;
constexpr std::size_t kControlStride = 128;

// Usually sealed, and of that size.
Descriptor some_file(Choices& choices, std::size_t bytes) {
  if (!choices.one_in(8)) return make_shared_file(bytes);
  if (choices.one_in(4)) return socket_pair().first;
  if (choices.one_in(4)) return reopen_read_only(make_shared_file(bytes).get());
  if (choices.flip()) return make_shared_file(choices.edge() & ((32 * kMiB) - 1));
  Descriptor unsealed(::memfd_create("unsealed", MFD_CLOEXEC));
  return ::ftruncate(unsealed.get(), static_cast<off_t>(bytes)) == 0 ? std::move(unsealed)
                                                                     : Descriptor();
}

}  // namespace

UnrulyEnd::UnrulyEnd(Descriptor socket, Choices& choices) : choices_(choices) {
  const std::string_view greeting =
      choices.one_in(16) ? choices.bytes(choices.below(12)) : "opchain1";
  const Descriptor file =
      choices.flip() ? some_file(choices, wire::Rings::file_bytes(kRingBytes)) : Descriptor();
  if (!greeting.empty()) send_with_file(socket.get(), greeting, file.get());
  if (!file) {
    pipe_ = wire::make_socket_pipe(std::move(socket), Channel::kTcp);
  } else if (auto pipe = wire::make_shared_pipe(std::move(socket), file, true); pipe.ok()) {
    pipe_ = std::move(*pipe);
    rings_ = *map_shared_file(file, true);
  }
}

void UnrulyEnd::send(google::protobuf::Message& message) {
  while (choices_.one_in(4)) damage(message, choices_);
  std::string bytes = wire::framed(message);
  if (choices_.one_in(16)) choices_.among(bytes) ^= static_cast<char>(choices_.below(256));
  if (choices_.one_in(32)) bytes.resize(choices_.below(bytes.size()));
  send(bytes);
}

void UnrulyEnd::pass_file() {
  const Descriptor file = some_file(choices_, 256 * kKiB);
  // More than the other end keeps.
  for (int left = choices_.one_in(16) ? 70 : 1; left > 0 && pipe_ != nullptr; --left) {
    pipe_->pass_file(file.get());
  }
}

void UnrulyEnd::misbehave() {
  if (choices_.one_in(8)) {
    pipe_ = nullptr;
  } else if (rings_.data == nullptr || choices_.one_in(4)) {
    send(choices_.bytes(choices_.below(32)));
  } else {
    std::byte* const word = rings_.data.get() +
                            (choices_.below(kControlBytes / kControlStride) * kControlStride) +
                            choices_.pick({0, 0, 8});
    std::uint64_t value = 0;
    std::memcpy(&value, word, sizeof value);
    value += choices_.edge();
    std::memcpy(word, &value, sizeof value);
    if (pipe_ != nullptr) send_with_file(pipe_->descriptor(), std::string_view("!"), -1);
  }
}

std::string UnrulyEnd::exchange() {
  if (pipe_ == nullptr) return {};
  const Result<std::size_t> sent = pipe_->write(std::as_bytes(std::span(unsent_)));
  unsent_.erase(0, sent.ok() ? *sent : unsent_.size());
  if (!pipe_->readable()) return {};
  std::string come(kRingBytes, '\0');
  const Result<std::size_t> count = pipe_->read(std::as_writable_bytes(std::span(come)));
  come.resize(count.ok() ? *count : 0);
  return come;
}

}  // namespace opchain::fuzz
