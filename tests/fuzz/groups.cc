// Sessions that are the ranks of one group, and agree on their collectives unless disturbed.
#include <deque>
#include <numeric>

#include "proto/convert.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/script.h"

namespace opchain::fuzz {
namespace {

constexpr int kMaxCalls = 8;

// One call, as all ranks are to make it.
struct Plan {
  Collective kind;
  Part part;
  // For a message, whose sender is the root.
  std::uint32_t receiver;
  DType dtype;
  // What each rank has or gets, unless there are counts.
  std::int64_t rows;
  std::int64_t columns;
  bool in_graph;
};

Plan choose_plan(Choices& choices, std::uint32_t ranks) {
  Plan plan{.kind = static_cast<Collective>(choices.below(static_cast<int>(Collective::kSend) + 1)),
            .part = {.ranks = ranks,
                     .root = static_cast<std::int32_t>(choices.below(ranks)),
                     .reduction = static_cast<Reduction>(choices.below(choices.pick({1, 4, 8}))),
                     .tag = choices.pick({0, 1})},
            .receiver = static_cast<std::uint32_t>(choices.below(ranks)),
            .dtype = choices.dtype(),
            .rows = choices.pick({1, 2, 0}),
            // Within the call's own frame, in pieces, or large enough to be lent.
            .columns = choices.pick({3, 1, 5000, 20'000}),
            .in_graph = choices.one_in(4)};
  if (choices.one_in(3)) {
    plan.part.counts.resize(plan.kind == Collective::kAllToAll ? ranks * ranks : ranks);
    for (std::int64_t& count : plan.part.counts) count = choices.pick({1, 0, 2});
  }
  return plan;
}

std::int64_t input_rows(const Plan& plan, std::uint32_t rank) {
  const Dims& counts = plan.part.counts;
  const std::uint32_t ranks = plan.part.ranks;
  const auto sum = [&](std::uint32_t first, std::uint32_t count) {
    if (counts.empty()) return plan.rows * count;
    return std::accumulate(&counts[first], &counts[first] + count, std::int64_t{0});
  };
  switch (plan.kind) {
    case Collective::kAllGather:
    case Collective::kGather:
      return sum(rank, 1);
    case Collective::kScatter:
    case Collective::kReduceScatter:
      return sum(0, ranks);
    case Collective::kAllToAll:
      return sum(rank * ranks, ranks);
    default:
      return plan.rows;
  }
}

class Rank {
 public:
  Rank(Choices& choices, const GroupPlan& plan)
      : script(choices),
        rank_(plan.rank),
        group_(script.add_handle("group.create", {.plan = std::make_shared<GroupPlan>(plan)})) {}

  void join() { script.add("group.join", {group_}); }
  void report() { script.add("group.report", {group_}); }

  void abstain() {
    v1::Turn& turn = *script.batch().add_abstentions();
    turn.set_group(group_.id);
    turn.set_sequence(++turns_);
    turn.set_cancelled(script.choices().flip());
  }

  void take_part(const Plan& plan) {
    const TensorSpec spec{plan.dtype, {input_rows(plan, rank_), plan.columns}};
    Attributes attributes{.dtype = spec.dtype, .shape = spec.shape, .part = plan.part};
    attributes.part->group = group_.id;
    attributes.part->rank = rank_;
    const bool is_root = std::cmp_equal(plan.part.root, rank_);
    Collective kind = plan.kind;
    if (is_message(kind)) {
      if (is_root == (rank_ == plan.receiver)) return;
      kind = is_root ? Collective::kSend : Collective::kRecv;
      if (is_root) attributes.part->root = static_cast<std::int32_t>(plan.receiver);
      if (!is_root && script.choices().one_in(4)) attributes.part->root = Part::kAnyRank;
    }
    const bool from_root = kind == Collective::kBroadcast || kind == Collective::kScatter;
    Values inputs;
    if (kind != Collective::kBarrier && kind != Collective::kRecv && (is_root || !from_root)) {
      inputs.push_back(script.with_spec(spec));
    }

    Agreement call;
    FewSpecs outputs;
    const TensorSpec* const input = &spec;
    static_cast<void>(infer(kind, attributes, {&input, inputs.size()}, call, outputs));
    const Specs specs(outputs.begin(), outputs.end());
    if (plan.in_graph)
      inputs.insert(inputs.begin(), define(kind, attributes, inputs, specs.size()));
    script.add(plan.in_graph ? "call" : op_name(kind), inputs, attributes, specs);
    v1::Turn& turn = *script.last_op().add_turns();
    turn.set_group(group_.id);
    turn.set_sequence(is_message(kind) ? 0 : ++turns_);
    turn.set_lockstep(true);
  }

  Script script;

 private:
  Value define(Collective kind, const Attributes& attributes, const Values& inputs,
               std::size_t outputs) {
    const Value function = script.add_handle("define");
    v1::Graph& graph = *script.last_op().mutable_graph();
    v1::Node& node = *graph.add_nodes();
    node.set_name(std::string(op_name(kind)));
    wire::encode(attributes, *node.mutable_attributes());
    for (const Value& input : inputs) {
      wire::encode(input.spec, *graph.add_parameters());
      node.add_inputs(graph.parameters_size());
    }
    for (std::size_t n = 1; n <= outputs; ++n) graph.add_results(inputs.size() + n);
    return function;
  }

  const std::uint32_t rank_;
  const Value group_;
  std::uint64_t turns_ = 0;
};

}  // namespace

std::vector<std::vector<v1::Batch>> group_sessions(Choices& choices, bool disturbed) {
  GroupPlan group{.id = 1, .secret = "secret", .members = {}, .engine = "builtin"};
  // On CPUs, the ranks then tell each other that they can't use NCCL.
  if (choices.one_in(8)) group.engine = "auto";
  if (choices.one_in(4)) group.timeout = std::chrono::seconds(5);
  group.members.resize(choices.pick({2, 3, 2, 4, 1}));
  for (GroupPlan::Member& member : group.members) {
    member.bulk = choices.flip() ? BulkRoute{"", "peer:1"} : BulkRoute{"@peer", ""};
  }
  std::deque<Rank> ranks;
  for (; group.rank < group.members.size(); ++group.rank) ranks.emplace_back(choices, group);

  // It keeps the ranks' batches in step.
  const auto end_batches = [&](bool waits, std::uint64_t odds) {
    if (disturbed && choices.one_in(odds)) choices.among(ranks).script.disturb();
    std::size_t count = 0;
    for (Rank& rank : ranks) count = std::max(count, rank.script.batches().size());
    for (Rank& rank : ranks) {
      rank.script.batches().resize(count);
      rank.script.end_batch(waits);
    }
  };
  end_batches(true, 16);
  for (Rank& rank : ranks) rank.join();
  end_batches(true, 16);
  for (int calls = 0; calls < kMaxCalls && !choices.exhausted();) {
    const Plan plan = choose_plan(choices, ranks.size());
    // Memory is lent only once its like has been copied twice.
    for (int times = choices.pick({1, 1, 4}); times > 0; --times, ++calls) {
      for (Rank& rank : ranks) {
        disturbed&& choices.one_in(32) ? rank.abstain() : rank.take_part(plan);
      }
      end_batches(choices.flip(), 3);
    }
  }
  ranks.front().report();

  std::vector<std::vector<v1::Batch>> sessions;
  sessions.reserve(ranks.size());
  for (Rank& rank : ranks) sessions.push_back(std::move(rank.script.batches()));
  return sessions;
}

}  // namespace opchain::fuzz
