// Collectives over a set of devices. docs/collectives.md has the rules.
#pragma once

#include <opchain/function.h>
#include <opchain/reduction.h>

#include <chrono>
#include <optional>

namespace opchain {
namespace detail {

struct GroupState;

// While it exists, this thread alone issues collectives for the whole group. A rank that then has
// issued fewer than another abstains from the rest, so the ranks never fall out of step.
class Lockstep {
 public:
  explicit Lockstep(std::shared_ptr<GroupState> group);
  Lockstep(const Lockstep&) = delete;
  Lockstep& operator=(const Lockstep&) = delete;
  ~Lockstep();

 private:
  std::shared_ptr<GroupState> group_;
  std::vector<std::uint64_t> before_;
  int exceptions_;
};

}  // namespace detail

struct GroupOptions {
  // How long each collective, send or recv may take once its rank has begun it. 0 is no limit: a
  // lost worker is noticed without one.
  std::chrono::duration<double> timeout = {};
  // "builtin"; "nccl" for a GPU a rank; or "ucc" for workers that have it and `trusted_network`.
  // "auto" is NCCL where that can be had, and otherwise the built-in engine.
  std::string engine = "auto";
};

// How an axis is divided among the ranks: how many entries each has, or if empty, equally.
struct Split {
  std::int64_t axis = 0;
  Shape counts = {};
};

// A collective, send or recv as one rank saw it.
struct CollectiveRecord {
  std::string name;
  std::string engine;
  // Of this rank's inputs or outputs, whichever are larger.
  std::size_t bytes = 0;
  // Until all ranks had joined, and from then on.
  std::chrono::nanoseconds waiting = {};
  std::chrono::nanoseconds running = {};
  bool failed = false;
};

// One device's side of a group. Every rank must make the same collective calls in the same order,
// or else they all fail. Calls return at once, and may be traced and differentiated.
class Rank {
 public:
  int index() const { return index_; }
  // Of the group.
  int size() const;
  Device device() const;
  // "shm", "tcp" or "grpc".
  std::string channel_to(int other) const;

  // A mean of integers or bools is float64.
  Tensor all_reduce(const Tensor& x, Reduction reduction = Reduction::kSum) const;
  // As one collective.
  std::vector<Tensor> all_reduce(const std::vector<Tensor>& tensors,
                                 Reduction reduction = Reduction::kSum) const;
  // Any rank but the root gets an empty handle, from gather() too.
  Tensor reduce(const Tensor& x, int root, Reduction reduction = Reduction::kSum) const;
  // On any rank but the root, `x` only gives the dtype and shape, for scatter() too.
  Tensor broadcast(const Tensor& x, int root) const;

  // These two concatenate. A tensor of no dimensions counts as having one.
  Tensor all_gather(const Tensor& x, const Split& split = {}) const;
  Tensor gather(const Tensor& x, int root, const Split& split = {}) const;
  Tensor scatter(const Tensor& x, int root, const Split& split = {}) const;
  Tensor reduce_scatter(const Tensor& x, Reduction reduction = Reduction::kSum,
                        const Split& split = {}) const;
  // Splits the first axis, and concatenates what arrives. Rank i sends rank j counts[i][j] rows, or
  // without counts an equal share.
  Tensor all_to_all(const Tensor& x, const std::vector<Shape>& counts = {}) const;
  // Holds the caller's chain until every rank's has got this far, and finished its transfers.
  void barrier() const;

  // Only the two ends take part. Messages with one source, target and tag arrive in order. A send
  // ends when it has been received, and holds up no op but `sync`, `barrier` and side effects.
  void send(const Tensor& x, int target, std::int64_t tag = 0) const;
  // With `expected`, the dtype and shape are known at once, as a trace needs them to be.
  Tensor recv(int source, std::int64_t tag = 0,
              const std::optional<TensorInfo>& expected = {}) const;
  struct Message {
    Tensor value;
    Tensor source;  // One int64.
  };
  Message recv_any(std::int64_t tag = 0, const std::optional<TensorInfo>& expected = {}) const;

  // The latest 256 that have ended, oldest first. Waits, though not for any of them.
  std::vector<CollectiveRecord> history() const;

 private:
  friend class Group;
  friend detail::Access;
  Rank(std::shared_ptr<detail::GroupState> state, int index)
      : state_(std::move(state)), index_(index) {}

  std::shared_ptr<detail::GroupState> state_;
  int index_;
};

template <class F>
class GroupFunction;

// Its calls make Rank's on every rank. `parts` has one entry per rank, on that rank's device, and
// so has a vector that is returned. The group goes with its last handle, once its ops have ended.
// If one of its workers is lost, so is the group, and the others can form a new one.
class Group {
 public:
  // Of one cluster. It waits until every rank has reached every other, and throws if one can't.
  explicit Group(const std::vector<Device>& devices, const GroupOptions& options = {});

  int size() const;
  const std::vector<Device>& devices() const;
  Rank operator[](int index) const;

  std::vector<Tensor> all_reduce(const std::vector<Tensor>& parts,
                                 Reduction reduction = Reduction::kSum) const;
  std::vector<std::vector<Tensor>> all_reduce_lists(const std::vector<std::vector<Tensor>>& parts,
                                                    Reduction reduction = Reduction::kSum) const;
  Tensor reduce(const std::vector<Tensor>& parts, int root = 0,
                Reduction reduction = Reduction::kSum) const;
  // From the rank that has `x`, as is scatter().
  std::vector<Tensor> broadcast(const Tensor& x) const;
  // The parts may differ along `axis`.
  std::vector<Tensor> all_gather(const std::vector<Tensor>& parts, std::int64_t axis = 0) const;
  Tensor gather(const std::vector<Tensor>& parts, int root = 0, std::int64_t axis = 0) const;
  std::vector<Tensor> scatter(const Tensor& x, const Split& split = {}) const;
  std::vector<Tensor> reduce_scatter(const std::vector<Tensor>& parts,
                                     Reduction reduction = Reduction::kSum,
                                     const Split& split = {}) const;
  std::vector<Tensor> all_to_all(const std::vector<Tensor>& parts,
                                 const std::vector<Shape>& counts = {}) const;
  void barrier() const;

  // From any device of the cluster. If the axis doesn't divide, the first ranks get one entry more.
  // gather() undoes it.
  std::vector<Tensor> shard(const Tensor& x, std::int64_t axis = 0) const;
  std::vector<Tensor> replicate(const Tensor& x) const;

  // `f(const Rank&, ...)` is traced on each rank, and a call is then one op a rank.
  template <class F>
  GroupFunction<F> function(F f, const std::string& name = "function") const {
    return {*this, std::move(f), name};
  }

 private:
  template <class F>
  friend class GroupFunction;
  friend detail::Access;

  std::shared_ptr<detail::GroupState> state_;
};

// An argument is a number, which every rank gets, or a vector with one tree for each rank. The
// result is a vector of what each rank's call gives.
template <class F>
class GroupFunction {
 public:
  GroupFunction(Group group, F f, const std::string& name) : group_(std::move(group)) {
    const auto shared = std::make_shared<const F>(std::move(f));
    ranks_.reserve(group_.size());
    for (int rank = 0; rank < group_.size(); ++rank) {
      ranks_.emplace_back(OnRank{shared, group_[rank]}, name);
    }
  }

  template <class... Args>
  auto operator()(Args... args) const {
    (check(args), ...);
    const detail::Lockstep lockstep(group_.state_);
    // A fault in any rank's arguments throws before the first has its op.
    std::vector<decltype(ranks_[0].prepare(take(args, 0)...))> calls;
    calls.reserve(ranks_.size());
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      calls.push_back(ranks_[rank].prepare(take(args, rank)...));
    }
    std::vector<decltype(calls[0]())> results;
    results.reserve(calls.size());
    for (const auto& call : calls) results.push_back(call());
    return results;
  }

 private:
  struct OnRank {
    template <class... Args>
    auto operator()(Args&&... args) const {
      return (*f)(rank, std::forward<Args>(args)...);
    }

    std::shared_ptr<const F> f;
    Rank rank;
  };

  template <class T>
  void check(const T& argument) const {
    if constexpr (!detail::kIsOperand<T>) {
      if (argument.size() == ranks_.size()) return;
      throw Error(ErrorCode::kInvalidArgument,
                  "an argument of a group's function needs one entry for each rank");
    }
  }

  template <class T>
  static auto& take(T& argument, std::size_t rank) {
    if constexpr (detail::kIsOperand<T>) {
      return argument;
    } else {
      return argument[rank];
    }
  }

  Group group_;
  std::vector<Function<OnRank>> ranks_;
};

}  // namespace opchain
