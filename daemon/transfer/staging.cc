#include "daemon/transfer/staging.h"

#include <algorithm>
#include <deque>
#include <span>
#include <utility>

namespace opchain::daemon {
namespace {

// One chunk fills its slot while the other drains. More would only keep slots from other transfers.
constexpr std::size_t kOpenChunks = 2;

// In the order that a chunk goes through them. A send fills its slot from the device and drains it
// to the wire, and a receive does the reverse.
enum class State { kNew, kAwaitingSender, kAwaitingSlot, kFilling, kDraining, kDone };

}  // namespace

class Staging::Transfer {
 public:
  Transfer(Staging& staging, Direction direction, TensorView tensor, Wire& wire,
           SlotPool::Claim claim, Wire::Done done)
      : staging_(staging),
        pool_(direction == Direction::kSend ? staging.sending_ : staging.receiving_),
        transitions_(direction == Direction::kSend ? sending() : receiving()),
        tensor_(std::move(tensor)),
        wire_(wire),
        claim_(claim),
        done_(std::move(done)) {}

  void start(std::int64_t first, std::int64_t end) {
    opened_ = first;
    end_ = end;
    update(first == end ? Status() : pool_.allocate(*staging_.copier_));
  }

  // Takes note of an outcome, and does all that has become possible.
  void update(Status outcome) {
    if (status_.ok() && !outcome.ok()) {
      status_ = std::move(outcome);
      wire_.sever();
    }
    advance();
    // Only now that a send's next chunk has asked for the slot that it returned: a receiver with
    // larger slots may be holding one for those bytes, so they must not wait for a younger send.
    pool_.serve();
  }

 private:
  struct Chunk final : Event {
    Chunk(Transfer& transfer, std::int64_t first, std::int64_t count)
        : transfer(transfer), first(first), count(count) {}

    // The wire's outcomes come this way too, so nothing re-enters a transition.
    void signal(Status status) override {
      transfer.staging_.loop_.post([this, status = std::move(status)] {
        pending = false;
        transfer.update(status);
      });
    }
    Wire::Done callback() {
      return [this](Status status) { signal(std::move(status)); };
    }
    std::span<std::byte> bytes() const { return {slot, count * item_size(transfer.tensor_.dtype)}; }

    Transfer& transfer;
    // In elements.
    const std::int64_t first;
    const std::int64_t count;
    State state = State::kNew;
    // What the state began hasn't ended. No transition leaves it until then.
    bool pending = false;
    std::byte* slot = nullptr;
  };

  struct Transition {
    State from;
    State to;
    State after;  // What the chunk before must have reached.
    void (Transfer::*action)(Chunk&);
  };

  static std::span<const Transition> sending() {
    using enum State;
    static constexpr Transition kTable[] = {
        // A chunk that took a slot ahead of its predecessor could never give it back.
        {kNew, kAwaitingSlot, kFilling, &Transfer::request_slot},
        // No wait: this copy overlaps the predecessor's write.
        {kAwaitingSlot, kFilling, kNew, &Transfer::copy_to_host},
        // The wire takes one call at a time, in order. The first byte signals that we are ready.
        {kFilling, kDraining, kDone, &Transfer::write},
        // No wait: the predecessor was done before the write.
        {kDraining, kDone, kNew, &Transfer::release_slot},
    };
    return kTable;
  }

  static std::span<const Transition> receiving() {
    using enum State;
    static constexpr Transition kTable[] = {
        // The next byte on the wire is this chunk's only once the predecessor has been read.
        {kNew, kAwaitingSender, kDraining, &Transfer::await_sender},
        // No wait: the predecessor has had its slot.
        {kAwaitingSender, kAwaitingSlot, kNew, &Transfer::request_slot},
        // No wait: this read overlaps the predecessor's copy.
        {kAwaitingSlot, kFilling, kNew, &Transfer::read},
        // No wait: the copier keeps copies in order.
        {kFilling, kDraining, kNew, &Transfer::copy_to_device},
        // Chunks end in order, though their events may come from different threads.
        {kDraining, kDone, kDone, &Transfer::release_slot},
    };
    return kTable;
  }

  void advance() {
    if (ended_) return;
    do {
      State before = State::kDone;
      for (Chunk& chunk : chunks_) {
        if (status_.ok()) {
          step(chunk, before);
        } else {
          abandon(chunk);
        }
        before = chunk.state;
      }
      while (!chunks_.empty() && chunks_.front().state == State::kDone) chunks_.pop_front();
    } while (open_chunk());
    if (chunks_.empty()) end();
  }

  void step(Chunk& chunk, State before) {
    for (const Transition& transition : transitions_) {
      if (chunk.pending || chunk.state != transition.from || before < transition.after) continue;
      chunk.state = transition.to;
      chunk.pending = transition.to != State::kDone;
      (this->*transition.action)(chunk);
    }
  }

  // A copy or a call on the wire can't be taken back, and has the slot until it ends.
  void abandon(Chunk& chunk) {
    if (chunk.pending && chunk.state == State::kAwaitingSlot) {
      pool_.withdraw(claim_);
      chunk.pending = false;
    }
    if (chunk.pending) return;
    chunk.state = State::kDone;
    if (chunk.slot != nullptr) release_slot(chunk);
  }

  bool open_chunk() {
    if (!status_.ok() || opened_ == end_ || chunks_.size() == kOpenChunks) return false;
    const auto fit = static_cast<std::int64_t>(staging_.slot_bytes_ / item_size(tensor_.dtype));
    opened_ += chunks_.emplace_back(*this, opened_, std::min(fit, end_ - opened_)).count;
    return true;
  }

  void end() {
    ended_ = true;
    staging_.loop_.post([this] {
      // Gone before `done`, which may reuse the wire or destroy the Staging.
      const auto self = staging_.transfers_.extract(&wire_);
      done_(status_);
    });
  }

  void request_slot(Chunk& chunk) {
    pool_.request(claim_, [this, &chunk](std::byte* slot) {
      chunk.slot = slot;
      chunk.pending = false;
      advance();
    });
  }
  void release_slot(Chunk& chunk) { pool_.release(claim_, std::exchange(chunk.slot, nullptr)); }

  void copy_to_host(Chunk& chunk) {
    staging_.copier_->to_host(tensor_, chunk.first, chunk.count, chunk.slot, chunk);
  }
  void write(Chunk& chunk) { wire_.write(chunk.bytes(), chunk.callback()); }

  void await_sender(Chunk& chunk) { wire_.await_sender(chunk.callback()); }
  void read(Chunk& chunk) { wire_.read(chunk.bytes(), chunk.callback()); }
  void copy_to_device(Chunk& chunk) {
    if (tensor_.dtype == DType::kBool) normalize_bools(chunk.bytes());
    std::byte* destination = tensor_.data + (chunk.first * item_size(tensor_.dtype));
    staging_.copier_->to_device(chunk.bytes(), destination, chunk);
  }

  Staging& staging_;
  SlotPool& pool_;
  const std::span<const Transition> transitions_;
  const TensorView tensor_;
  Wire& wire_;
  const SlotPool::Claim claim_;
  const Wire::Done done_;

  // Oldest first. A deque, as the copier and the wire hold their addresses.
  std::deque<Chunk> chunks_;
  // In elements.
  std::int64_t opened_ = 0;
  std::int64_t end_ = 0;
  Status status_;
  bool ended_ = false;
};

Staging::Staging(Loop& loop, std::unique_ptr<Copier> copier, Options options)
    : loop_(loop),
      copier_(std::move(copier)),
      slot_bytes_(options.slot_bytes),
      sending_(options.slots, options.slot_bytes),
      receiving_(options.slots, options.slot_bytes) {
  check_invariant(copier_ != nullptr && options.slots > 0, "staging has a copier and a slot");
}

Staging::~Staging() {
  check_invariant(idle() && slots_in_use() == 0, "staging outlives its transfers");
}

void Staging::send(TensorView source, std::int64_t first, std::int64_t end, Wire& wire,
                   std::uint64_t peer, Wire::Done done) {
  start(Direction::kSend, std::move(source), first, end, wire, peer, std::move(done));
}

void Staging::receive(TensorView destination, Wire& wire, std::uint64_t peer, Wire::Done done) {
  check_invariant(destination.size() == 0 || destination.dense(), "a destination is dense");
  const std::int64_t end = destination.size();
  start(Direction::kReceive, std::move(destination), 0, end, wire, peer, std::move(done));
}

void Staging::cancel(Wire& wire) {
  const auto found = transfers_.find(&wire);
  if (found == transfers_.end()) return wire.sever();
  found->second->update(failure(ErrorCode::kCancelled, "the transfer was cancelled"));
}

void Staging::start(Direction direction, TensorView tensor, std::int64_t first, std::int64_t end,
                    Wire& wire, std::uint64_t peer, Wire::Done done) {
  check_invariant(item_size(tensor.dtype) <= slot_bytes_, "an element fits a staging slot");
  std::unique_ptr<Transfer>& transfer = transfers_[&wire];
  check_invariant(transfer == nullptr, "a wire carries one transfer at a time");
  transfer = std::make_unique<Transfer>(*this, direction, std::move(tensor), wire,
                                        SlotPool::Claim{peer, next_order_++}, std::move(done));
  transfer->start(first, end);
}

}  // namespace opchain::daemon
