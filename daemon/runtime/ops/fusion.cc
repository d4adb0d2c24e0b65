#include "daemon/runtime/ops/fusion.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <bitset>

#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

// A run is hot once fusing it would have spared so many elements a trip through memory, which
// takes about as long as compiling it.
constexpr std::int64_t kHot = std::int64_t{1} << 23;
constexpr std::size_t kMaxViews = 32;

TensorView& output_of(const Op& op) { return op.outputs[0]->value.view; }

}  // namespace

// Takes in the ops of the chain one by one, and remembers the longest run that was worth having.
class RunFinder {
 public:
  RunFinder(FusedRun& run, Op& first) : members_(run.members_), views_(run.views_), first_(first) {}

  // Leaves that run, or returns false if there was none.
  bool find() {
    add_member(first_, views_of(first_));
    OpList& queue = first_.chain->queue;
    for (auto next = std::next(queue.begin()); next != queue.end() && awaited() && add(*next);
         ++next) {
      const bool reduces = next->definition->kind == OpKind::kReduce;
      if (members_.back().op == &*next) consider(reduces);
      if (reduces) break;
    }
    members_.resize(best_.members);
    views_.resize(best_.views);
    for (std::size_t n = 0; n < members_.size(); ++n) members_[n].stored = best_.stored[n];
    return !members_.empty();
  }

  // The same for runs that make the same kernel, strides aside.
  std::size_t signature() const { return best_.signature; }

 private:
  using Set = std::bitset<Fused::kMaxCalls>;

  // Who holds a member's output.
  struct Holders {
    std::size_t ops;  // That use it, and aren't members.
    bool table;
    bool used = false;
    // The members that are connected with this one through their outputs.
    Set connected = {};
  };

  // Whether some op that hasn't been taken in uses an output of the run.
  bool awaited() const {
    return std::ranges::any_of(holders_, [](const Holders& holders) { return holders.ops > 0; });
  }

  std::size_t producer_of(const Object* object) const {
    const auto made = [](const FusedRun::Member& member) { return member.op->outputs[0].get(); };
    return std::ranges::find(members_, object, made) - members_.begin();
  }

  bool add(Op& op) {
    if (op.definition == nullptr || op.device != first_.device) return false;
    if (op.extras != nullptr && (op.extras->has_seen || !op.extras->defect.ok())) return false;
    const OpKind kind = op.definition->kind;
    if (kind != OpKind::kPointwise && kind != OpKind::kView && kind != OpKind::kReduce)
      return false;

    bool from_run = false;
    for (const Ref<Object>& input : op.inputs) {
      if (input == nullptr || input->state == Object::State::kReady) continue;
      if (producer_of(input.get()) < members_.size()) {
        from_run = true;
      } else if (std::ranges::none_of(views_,
                                      [&](Op* view) { return view->outputs[0] == input; })) {
        return false;
      }
    }
    Views inputs = views_of(op);
    if (!plan_output(op, inputs).ok()) return false;

    if (kind == OpKind::kView) return !from_run && add_view(op, *inputs[0]);
    const bool fits = kind == OpKind::kReduce ? from_run
                                              : output_of(op).shape == output_of(first_).shape &&
                                                    !can_fail(*op.definition, op.compute);
    if (!fits || members_.size() == Fused::kMaxCalls) return false;
    add_member(op, std::move(inputs));
    return true;
  }

  bool add_view(Op& op, const TensorView& input) {
    std::optional<TensorView> view =
        make_view(*op.definition, op.attributes(), input, output_of(op));
    if (!view || views_.size() == kMaxViews) return false;
    output_of(op) = *std::move(view);
    views_.push_back(&op);
    return true;
  }

  void add_member(Op& op, Views inputs) {
    const Object& output = *op.outputs[0];
    const bool listed = op.session.objects().find(output.id) == &output;
    Holders own{output.use_count() - 1 - listed, listed};
    own.connected.set(members_.size());
    signature_ = absl::HashOf(signature_, op.definition, op.compute, output.value.view.dtype);

    for (const Ref<Object>& input : op.inputs) {
      const std::size_t producer = producer_of(input.get());
      signature_ = absl::HashOf(signature_, producer, input == nullptr);
      if (input == nullptr) {
        ++scalars_;
      } else if (producer < members_.size()) {
        Holders& holders = holders_[producer];
        --holders.ops;
        holders.used = true;
        holders.table &= !std::ranges::contains(op.release, input->id);
        own.connected |= holders.connected;
      } else if (!std::ranges::contains(outside_, &input->value.view)) {
        outside_.push_back(&input->value.view);
      }
    }
    members_.push_back({&op, std::move(inputs)});
    holders_.push_back(own);
    for (std::size_t n = 0; n < holders_.size(); ++n) {
      if (own.connected[n]) holders_[n].connected = own.connected;
    }
  }

  // Ops that have nothing to do with each other would make a different kernel every time.
  void consider(bool reduces) {
    if (holders_.back().connected.count() < members_.size()) return;
    Set stored;
    for (std::size_t n = 0; n < holders_.size(); ++n) {
      stored[n] = holders_[n].ops > 0 || holders_[n].table || !holders_[n].used;
    }
    if (outside_.size() + scalars_ + stored.count() > Fused::kMaxOperands) return;
    if (reduces ? !reduction_keeps_its_order(stored) : stored.count() == members_.size()) return;
    best_ = {members_.size(), views_.size(), stored, absl::HashOf(signature_, stored.to_ulong())};
  }

  bool reduction_keeps_its_order(const Set& stored) const {
    Views others = outside_;
    for (std::size_t n = 0; n + 1 < members_.size(); ++n) {
      if (stored[n]) others.push_back(&output_of(*members_[n].op));
    }
    return keeps_its_order(*members_.back().inputs[0], members_.back().op->attributes(), others);
  }

  decltype(FusedRun::members_)& members_;
  decltype(FusedRun::views_)& views_;
  Op& first_;
  absl::InlinedVector<Holders, 8> holders_;
  Views outside_;
  std::size_t scalars_ = 0;
  std::size_t signature_ = 0;

  struct {
    std::size_t members = 0;
    std::size_t views = 0;
    Set stored;
    std::size_t signature = 0;
  } best_;
};

std::unique_ptr<FusedRun> FusedRun::start(Op& first) {
  Worker& worker = first.session.worker();
  auto run = std::make_unique<FusedRun>();
  RunFinder finder(*run, first);
  if (!finder.find()) return nullptr;

  const std::int64_t spared =
      std::min(output_of(first).size(), kHot) * (std::ssize(run->members_) - 1);
  if ((worker.fusion() == Fusion::kHot && worker.add_heat(finder.signature(), spared) < kHot) ||
      !run->place_outputs()) {
    for (const Member& member : run->members_) member.op->fusion = Op::Fusing::kAlone;
    return nullptr;
  }

  run->calls_.reserve(run->members_.size());
  for (const Member& member : run->members_) {
    const Op& op = *member.op;
    run->calls_.push_back({*op.definition, op.attributes(), member.inputs, output_of(op),
                           op.compute, first.abandoned});
    op.outputs[0]->describe();
  }
  for (Op* const view : run->views_) {
    view->outputs[0]->value.storage = view->inputs[0]->value.storage;
    view->outputs[0]->describe();
  }
  return run;
}

// It never waits for memory: ops that run alone can do that.
bool FusedRun::place_outputs() {
  for (const Member& member : members_) member.op->session.release_inputs(*member.op);
  absl::InlinedVector<Ref<Storage>, 8> storages;
  std::size_t reused = 0;
  for (const Member& member : members_) {
    Ref<Storage> storage;
    if (member.stored) {
      const TensorView& output = output_of(*member.op);
      if (member.op->definition->kind == OpKind::kPointwise) storage = reusable_storage(output);
      reused += storage != nullptr;
      if (storage == nullptr) storage = Reservation::now(*members_[0].op, output.bytes());
      if (storage == nullptr) return false;
    }
    storages.push_back(std::move(storage));
  }
  for (std::size_t n = 0; n < members_.size(); ++n) {
    if (storages[n] != nullptr) members_[n].op->outputs[0]->hold(std::move(storages[n]));
  }
  members_[0].op->session.worker().counters().in_place_ops += reused;
  return true;
}

// Whoever takes the storage becomes its second holder, so no two outputs get the same.
Ref<Storage> FusedRun::reusable_storage(const TensorView& output) const {
  for (const Member& member : members_) {
    for (const Ref<Object>& input : member.op->inputs) {
      if (input == nullptr || input->state != Object::State::kReady) continue;
      std::size_t references = 0;
      for (const Member& user : members_) references += std::ranges::count(user.op->inputs, input);
      if (can_overwrite(*member.op, *input, references, output)) return input->value.storage;
    }
  }
  return nullptr;
}

void FusedRun::end(const Status& status) {
  for (Op* const view : views_) view->fusion = Op::Fusing::kDone;
  for (const Member& member : std::span(members_).subspan(1)) {
    member.op->fusion = Op::Fusing::kDone;
    if (!status.ok()) member.op->ensure_extras().defect = status;
  }
  members_[0].op->session.worker().counters().fused_ops += members_.size();
}

}  // namespace opchain::daemon
