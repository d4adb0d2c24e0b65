// An op from its arrival to its end, and the coroutine that carries it out.
#pragma once

#include <absl/container/inlined_vector.h>

#include <atomic>
#include <coroutine>
#include <optional>

#include "daemon/runtime/request.h"

namespace opchain::daemon {

struct Chain;
struct Op;
class Session;

// The body of an op: it starts once its chain and inputs allow, fills in its outputs' values, and
// ends with `co_return status`. Whenever it is suspended, it holds no thread.
class Activity {
 public:
  struct promise_type {
    Status status;

    Activity get_return_object() { return Activity(Handle::from_promise(*this)); }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_value(Status result) { status = std::move(result); }
    void unhandled_exception() { std::terminate(); }
  };
  using Handle = std::coroutine_handle<promise_type>;

  Activity() = default;
  // For a function that had nothing to wait for, which then needs no coroutine frame.
  Activity(Status ending) : ending_(std::move(ending)) {}
  Activity(Activity&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)), ending_(std::move(other.ending_)) {}
  Activity& operator=(Activity other) noexcept {
    std::swap(handle_, other.handle_);
    ending_ = std::move(other.ending_);
    return *this;
  }
  ~Activity() {
    if (handle_) handle_.destroy();
  }

  explicit operator bool() const { return static_cast<bool>(handle_); }
  void resume() const { handle_.resume(); }
  bool done() const { return !handle_ || handle_.done(); }
  Status take_status() { return std::move(handle_ ? handle_.promise().status : ending_); }

 private:
  explicit Activity(Handle handle) : handle_(handle) {}
  Handle handle_;
  Status ending_;
};

struct OpType {
  struct Range {
    std::size_t min = 0;
    std::size_t max = 0;
  };

  std::string_view name;
  Activity (*run)(Op&) = nullptr;
  Range inputs = {};
  Range outputs = {};
  bool waits_for_inputs = true;
  bool has_side_effects = false;
  // Op.seen is for the side effects within it, and never skips the whole.
  bool is_composite = false;
  // It goes on after releasing its out-chain, and a chain has only so many such at once.
  bool is_transfer = false;
  std::optional<Collective> collective = {};
};

// What an op is held up by.
enum class Wait : std::uint8_t {
  kChain,
  kInput,
  kTransfers,  // Earlier ones of its chain.
  kMemory,
  kDevice,
  kDisk,
  kPeer,
  kRanks,  // For others of its group to join it.
  kUpload,
  kEarlierOps,
  kTurn,  // It has let other work go first.
};

// Whether the op is being carried out meanwhile.
constexpr bool is_work(Wait wait) {
  return wait == Wait::kDevice || wait == Wait::kDisk || wait == Wait::kTurn;
}

class Condition {
 public:
  virtual bool met() const = 0;

 protected:
  ~Condition() = default;
};

struct Op : Waiter {
  Op(ReadyQueue& queue, Session& session) : Waiter(queue), session(session) {}

  std::string_view name() const;
  const Attributes& attributes() const;
  OpExtras& ensure_extras();

  // `co_await op.until(reason, predicate)` goes on when the predicate holds. It is tested whenever
  // the op is woken, which always happens when the op is stopped.
  template <class Predicate>
  auto until(Wait reason, Predicate predicate);

  // Whether its chain was cancelled, ran out of time, or lost its session. The op should then end
  // as soon as it safely can, with any status.
  bool stopped() const { return abandoned.load(std::memory_order_relaxed); }
  void abandon() {
    abandoned = true;
    if (relay != nullptr) *relay = true;
  }

  Session& session;
  const OpType* type = nullptr;
  const OpDef* definition = nullptr;  // For a tensor op.
  Chain* chain = nullptr;
  boost::intrusive::list_member_hook<> chain_hook;

  // A null input stands for a scalar.
  absl::InlinedVector<Ref<Object>, 3> inputs;
  absl::InlinedVector<Ref<Object>, 1> outputs;
  absl::InlinedVector<Id, 2> release;
  std::unique_ptr<OpExtras> extras;

  // Readings of Worker::tick().
  std::uint64_t arrival = 0;
  std::uint64_t start = 0;
  std::size_t credit_bytes = 0;
  std::uint32_t device = 0;
  std::uint32_t inputs_ready = 0;
  std::uint32_t origin = 0;
  // For a tensor op that has been planned: Inferred::compute.
  DType compute = DType::kBool;
  // Whether it may yet lead a fused run, and whether it has been part of one.
  enum class Fusing : std::uint8_t { kOpen, kAlone, kDone } fusion = Fusing::kOpen;
  bool reported = false;
  bool credited = true;
  bool may_be_awaited = false;
  bool posted = false;
  // Whether it was posted as a collective, and with what weight. Turn::lockstep of any of its
  // turns.
  bool exchanges = false;
  bool in_lockstep = false;
  std::uint32_t weight = 0;
  std::atomic<bool> abandoned = false;
  // Set along with it: the flag of the plan that the op is running.
  std::atomic<bool>* relay = nullptr;

  Wait wait = Wait::kChain;
  // When that began, to within a turn.
  Time since;
  const Condition* condition = nullptr;
  Activity activity;
  // Woken when this op ends.
  WaiterList followers;
};

template <class Predicate>
auto Op::until(Wait reason, Predicate predicate) {
  struct Awaiter final : Condition {
    Awaiter(Op& op, Wait reason, Predicate predicate)
        : op(op), reason(reason), predicate(predicate) {}

    bool met() const override { return predicate(); }
    bool await_ready() const { return met(); }
    void await_suspend(std::coroutine_handle<> /*op's activity*/) {
      op.wait = reason;
      op.condition = this;
    }
    void await_resume() const {}

    Op& op;
    Wait reason;
    Predicate predicate;
  };
  return Awaiter(*this, reason, predicate);
}

// Brings the end of work on another thread back to an op. The op must wait for it even if stopped,
// since that work uses the op's memory.
class Completion final : public Event {
 public:
  explicit Completion(Op& op) : op_(op) {}

  void signal(Status status) override;

  bool done() const { return status_.has_value(); }
  auto wait(Wait reason) {
    return op_.until(reason, [this] { return done(); });
  }
  const Status& status() const { return *status_; }

 private:
  Op& op_;
  std::optional<Status> status_;
};

// Its name, and its operands as far as they are known: "add(float32(2, 3), 1)".
std::string describe(const Op& op);

// `cause` as a failure of this op: it gains the op's name and operands, the worker and an id. A
// failure that has these already is another op's, and stays as it is.
Status blame(const Op& op, const Status& cause);

// The same for a part of the op.
struct Culprit {
  std::string call;
  std::string_view name;
  std::uint32_t origin;
};
Status blame(const Op& op, const Status& cause, const Culprit& culprit);

}  // namespace opchain::daemon
