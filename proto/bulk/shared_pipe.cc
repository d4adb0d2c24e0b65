#include "proto/bulk/shared_pipe.h"

#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <deque>

namespace opchain::wire {
namespace {

constexpr std::size_t kLoanSlots = 16;
constexpr std::size_t kMaxUnclaimedFiles = 64;

class SharedPipe final : public Pipe {
 public:
  SharedPipe(Descriptor socket, Rings rings)
      : Pipe(std::move(socket), Channel::kShm), rings_(std::move(rings)) {}
  ~SharedPipe() override { SharedPipe::revoke_loans(); }

  Result<std::size_t> write(std::span<const Bytes> pieces) override {
    if (closed_ || severed()) return broken(kClosed);
    return announce(rings_.write(pieces));
  }

  Result<std::size_t> read(std::span<std::byte> out) override {
    if (severed() || (closed_ && !rings_.readable())) return broken(kClosed);
    return announce(rings_.read(out));
  }

  bool readable() override { return rings_.readable() || closed_ || severed(); }

  short arm(bool to_read, bool to_write) override {
    drain_socket();
    rings_.await_data(to_read);
    rings_.await_room(to_write);
    const bool can_go_on = (to_read && readable()) || (to_write && rings_.writable());
    return can_go_on || closed_ || severed() ? 0 : POLLIN;
  }

  std::optional<Loan> lend(int file, std::size_t offset) override {
    struct stat status = {};
    if (::fstat(file, &status) != 0) return std::nullopt;
    if (const auto* const known = std::ranges::find(lent_, status.st_ino); known != lent_.end()) {
      return Loan{static_cast<std::uint32_t>(known - lent_.begin()), false, offset};
    }
    const Descriptor readable = reopen_read_only(file);
    if (!readable || !ring(readable.get())) return std::nullopt;
    const std::uint32_t slot = files_sent_++ % kLoanSlots;
    lent_[slot] = status.st_ino;
    return Loan{slot, true, offset};
  }

  Result<std::shared_ptr<const std::byte>> borrow(const Loan& loan, std::size_t bytes) override {
    Mapping& mapping = borrowed_[loan.slot % kLoanSlots];
    if (loan.fresh) {
      const Descriptor file = take_file();
      if (!file) return broken("its shared memory didn't arrive");
      Result<Mapping> mapped = map_shared_file(file, false);
      if (!mapped.ok()) return broken(mapped.status().message());
      mapping = std::move(*mapped);
    }
    if (loan.offset >= mapping.bytes || bytes > mapping.bytes - loan.offset) {
      return broken("it lent memory that it doesn't have");
    }
    return std::shared_ptr<const std::byte>(mapping.data, mapping.data.get() + loan.offset);
  }

  bool pass_file(int file) override { return ring(file); }

  Descriptor take_file() override {
    drain_socket();
    if (files_.empty()) return {};
    Descriptor file = std::move(files_.front());
    files_.pop_front();
    return file;
  }

  void revoke_loans() override { rings_.revoke(); }
  bool loans_stand() const override { return !rings_.revoked(); }

  std::optional<Rings> rings() const override { return rings_; }

 private:
  Result<std::size_t> announce(const std::optional<Rings::Moved>& moved) {
    if (!moved) return broken("its ring is corrupt");
    if (moved->wakes) ring(-1);
    return moved->bytes;
  }

  bool ring(int file) { return send_with_file(descriptor(), std::string_view("!"), file) == 1; }

  void drain_socket() {
    for (std::size_t turns = 0; !closed_ && turns < kMaxUnclaimedFiles; ++turns) {
      std::array<char, 256> rings;
      Descriptor file;
      const ssize_t count = receive_with_file(descriptor(), rings, file);
      if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
      if (file) files_.push_back(std::move(file));
      closed_ = count <= 0 || files_.size() > kMaxUnclaimedFiles;
    }
  }

  Rings rings_;
  bool closed_ = false;

  // A file is sent and mapped once, for as long as it keeps its slot.
  std::array<ino_t, kLoanSlots> lent_ = {};
  std::uint32_t files_sent_ = 0;
  std::deque<Descriptor> files_;
  std::array<Mapping, kLoanSlots> borrowed_;
};

}  // namespace

Result<std::unique_ptr<Pipe>> make_shared_pipe(Descriptor socket, const Descriptor& file,
                                               bool dialled) {
  Result<Rings> rings = Rings::map(file, dialled);
  if (!rings.ok()) return broken(rings.status().message());
  return std::unique_ptr<Pipe>(std::make_unique<SharedPipe>(std::move(socket), std::move(*rings)));
}

}  // namespace opchain::wire
