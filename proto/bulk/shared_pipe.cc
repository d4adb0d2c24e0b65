#include "proto/bulk/shared_pipe.h"

#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <deque>

#include "core/streaming_copy.h"

namespace opchain::wire {
namespace {

constexpr std::size_t kHeaderBytes = 4 * kKiB;
constexpr std::size_t kMaxRingBytes = 4 * kMiB;
// Small enough for the two ends' copies to overlap, and to meet in the cache.
constexpr std::size_t kStrideBytes = 64 * kKiB;
constexpr std::size_t kLoanSlots = 16;
constexpr std::size_t kMaxUnclaimedFiles = 64;

// What one end tells the other, each in a cache line of its own. The counts only grow.
struct Side {
  alignas(128) std::atomic<std::uint64_t> written;
  alignas(128) std::atomic<std::uint64_t> read;
  alignas(128) std::atomic<std::uint32_t> awaits_data;
  std::atomic<std::uint32_t> awaits_room;
  std::atomic<std::uint32_t> revoked;
};

// The other end can change any of the shared memory at any time. So this end keeps its own counts,
// reads the other's once for each use, and looks at no byte before it has copied it out.
class SharedPipe final : public Pipe {
 public:
  SharedPipe(Descriptor socket, Mapping memory, std::size_t capacity, bool dialled)
      : Pipe(std::move(socket), Channel::kShm),
        memory_(std::move(memory.data)),
        capacity_(capacity),
        own_(reinterpret_cast<Side*>(memory_.get())[dialled]),
        other_(reinterpret_cast<Side*>(memory_.get())[!dialled]),
        out_(memory_.get() + kHeaderBytes + (dialled ? capacity : 0)),
        in_(memory_.get() + kHeaderBytes + (dialled ? 0 : capacity)) {}
  ~SharedPipe() override { SharedPipe::revoke_loans(); }

  Result<std::size_t> write(std::span<const Bytes> pieces) override {
    if (closed_ || severed()) return broken("the connection was closed");
    if (written_ - known_read_ + kStrideBytes > capacity_) known_read_ = other_.read;
    if (written_ - known_read_ > capacity_) return broken("its ring is corrupt");
    const std::size_t room = std::min(capacity_ - (written_ - known_read_), kStrideBytes);
    std::size_t count = 0;
    for (Bytes piece : pieces) {
      while (!piece.empty() && count < room) {
        const std::size_t at = (written_ + count) & (capacity_ - 1);
        const std::size_t length = std::min({piece.size(), room - count, capacity_ - at});
        std::memcpy(out_ + at, piece.data(), length);
        piece = piece.subspan(length);
        count += length;
      }
    }
    if (count > 0) announce(own_.written, written_ += count, other_.awaits_data);
    return count;
  }

  Result<std::size_t> read(std::span<std::byte> out) override {
    const std::uint64_t ready = other_.written - read_;
    if (severed() || (ready == 0 && closed_)) return broken("the connection was closed");
    if (ready > capacity_) return broken("its ring is corrupt");
    const std::size_t at = read_ & (capacity_ - 1);
    const std::size_t count = std::min({ready, out.size(), capacity_ - at, kStrideBytes});
    if (count == 0) return count;
    if (out.size() >= kStreamingBytes) {
      streaming_copy(out.data(), in_ + at, count);
    } else {
      std::memcpy(out.data(), in_ + at, count);
    }
    announce(own_.read, read_ += count, other_.awaits_room);
    return count;
  }

  bool readable() override { return other_.written != read_ || closed_ || severed(); }

  // The flag is set before the count is read, and announce() does the reverse, so either this sees
  // the progress or that sees the flag.
  short arm(bool to_read, bool to_write) override {
    drain_socket();
    own_.awaits_data = to_read;
    own_.awaits_room = to_write;
    const bool can_go_on =
        (to_read && readable()) || (to_write && written_ - other_.read != capacity_);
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

  void revoke_loans() override { own_.revoked = 1; }

  bool loans_stand() const override {
    // Unlike a load, this can't pass the reads that it is to vouch for.
    return other_.revoked.fetch_or(0) == 0;
  }

 private:
  void announce(std::atomic<std::uint64_t>& count, std::uint64_t value,
                std::atomic<std::uint32_t>& awaited) {
    count = value;
    if (awaited != 0 && awaited.exchange(0) != 0) ring(-1);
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

  const std::shared_ptr<std::byte> memory_;
  const std::size_t capacity_;
  Side& own_;
  Side& other_;
  std::byte* const out_;
  const std::byte* const in_;
  std::uint64_t written_ = 0;
  std::uint64_t read_ = 0;
  std::uint64_t known_read_ = 0;
  bool closed_ = false;

  // A file is sent and mapped once, for as long as it keeps its slot.
  std::array<ino_t, kLoanSlots> lent_ = {};
  std::uint32_t files_sent_ = 0;
  std::deque<Descriptor> files_;
  std::array<Mapping, kLoanSlots> borrowed_;
};

}  // namespace

std::size_t shared_pipe_bytes(std::size_t ring_bytes) { return kHeaderBytes + (2 * ring_bytes); }

Result<std::unique_ptr<Pipe>> make_shared_pipe(Descriptor socket, const Descriptor& file,
                                               bool dialled) {
  Result<Mapping> memory = map_shared_file(file, true);
  if (!memory.ok()) return broken(memory.status().message());
  const std::size_t capacity = std::bit_floor((memory->bytes - kHeaderBytes) / 2);
  if (capacity < kStrideBytes || capacity > kMaxRingBytes)
    return broken("its rings have a bad size");
  return std::unique_ptr<Pipe>(
      std::make_unique<SharedPipe>(std::move(socket), std::move(*memory), capacity, dialled));
}

}  // namespace opchain::wire
