#include "client/src/graph/composite.h"

#include <algorithm>
#include <mutex>

#include "client/src/apply.h"
#include "client/src/group/group_state.h"
#include "core/limits.h"
#include "core/ops/promotion.h"

namespace opchain::detail {
namespace {

std::size_t depth_of(const Graph& graph) {
  std::size_t depth = 0;
  for (const GraphNode& node : graph.nodes) {
    for (const auto& body : node.bodies) depth = std::max(depth, 1 + depth_of(*body));
  }
  return depth;
}

void check_limits(const Graph& graph) {
  if (graph.size() <= Limits::kMaxGraphSize && depth_of(graph) <= Limits::kMaxGraphDepth &&
      std::max(graph.parameters.size(), graph.results.size()) < Limits::kMaxOperands &&
      encoded_bytes(graph) <= Limits::kMaxGraphBytes) {
    return;
  }
  throw failure(
      ErrorCode::kLimitExceeded,
      "{}: a graph has at most {} ops and operands, {} bytes, {} levels of bodies, and {} "
      "arguments or results",
      graph.name, Limits::kMaxGraphSize, Limits::kMaxGraphBytes, Limits::kMaxGraphDepth,
      Limits::kMaxOperands - 1)
      .error();
}

template <class T>
void append_bytes(std::string& out, std::span<const T> values) {
  out.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

// The define is in no scope, so that a cancelled request doesn't take the graph with it.
Composite define(Trace& trace, const Tensors& results) {
  Composite composite = trace.finish(results);
  check_limits(*composite.graph);
  composite.refused = std::make_shared<std::atomic<bool>>();
  composite.size = composite.graph->size();
  composite.turns = turns_of(*composite.graph);
  std::shared_ptr<TensorState> handle = Access::new_state(trace.device());
  handle->describe({DType::kUInt8, {0}});
  TensorState* const output = handle.get();
  submit(*output->link, {.name = "define",
                         .device = output->device,
                         .outputs = {&output, 1},
                         .graph = composite.graph.get(),
                         .order = Issue::Order::kOutside,
                         .reply = [refused = composite.refused](const Answer& answer) {
                           *refused = !answer.status.ok() &&
                                      answer.status.code() == ErrorCode::kLimitExceeded;
                         }});
  composite.handle = Access::tensor(std::move(handle));
  return composite;
}

Tensors call(const Composite& composite, std::span<const Operand> arguments) {
  absl::InlinedVector<Operand, 8> operands{composite.handle};
  operands.insert(operands.end(), arguments.begin(), arguments.end());
  operands.insert(operands.end(), composite.captures.begin(), composite.captures.end());
  const Graph& graph = *composite.graph;
  Tensors results = apply_many({.name = "call",
                                .shown_name = graph.name,
                                .outputs = graph.results.size(),
                                .guarded = composite.has_effects,
                                .turns = composite.turns},
                               operands);
  for (std::size_t n = 0; n < results.size(); ++n) {
    Access::state(results[n])->describe(graph.values[graph.results[n]]);
  }
  return results;
}

std::string listing(const Composite& composite) { return to_string(*composite.graph); }

Tensors as_one_op(std::string_view name, std::span<const Operand> arguments, const Body& body) {
  if (tracing()) {
    Tensors given;
    for (const Operand& argument : arguments) given.push_back(traced(argument));
    return body(std::move(given));
  }
  std::optional<Trace> trace(std::in_place, name);
  const Composite composite = define(*trace, body(trace->parameters_for(arguments)));
  trace.reset();
  return call(composite, arguments);
}

void append_signature(std::span<const Operand> arguments, std::string& signature) {
  bool placed = false;
  for (const Operand& argument : arguments) {
    const Tensor* const tensor = Access::tensor(argument);
    if (tensor == nullptr) {
      signature += {static_cast<char>(dtype_of(Access::scalar(argument))), 's'};
      continue;
    }
    const TensorState& state = *Access::real(*tensor);
    const TensorSpec& spec = spec_of(*tensor);
    signature += {static_cast<char>(spec.dtype), static_cast<char>(spec.shape.size())};
    append_bytes<std::int64_t>(signature, spec.shape);
    if (std::exchange(placed, true)) continue;
    // The trace keeps the link, so no other can have its address.
    const std::uintptr_t place[] = {reinterpret_cast<std::uintptr_t>(state.link.get()),
                                    state.device};
    append_bytes<std::uintptr_t>(signature, place);
  }
}

class Signatures {
 public:
  explicit Signatures(std::string name) : name(std::move(name)) {}

  std::optional<Specialized> find(const std::string& signature) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(signature);
    if (found == entries_.end() || *found->second.specialized.composite->refused)
      return std::nullopt;
    found->second.used = ++uses_;
    return found->second.specialized;
  }

  void add(std::string signature, Specialized specialized) {
    const std::lock_guard lock(mutex_);
    entries_.insert_or_assign(std::move(signature), Entry{std::move(specialized), ++uses_});
    const auto size_of = [](const auto& entry) { return entry.second.specialized.composite->size; };
    std::size_t size = 0;
    for (const auto& entry : entries_) size += size_of(entry);
    while (entries_.size() > Limits::kMaxSignatures || size > Limits::kMaxSignaturesSize) {
      const auto oldest = std::ranges::min_element(
          entries_, {}, [](const auto& entry) { return entry.second.used; });
      size -= size_of(*oldest);
      entries_.erase(oldest);
    }
  }

  const std::string name;

 private:
  struct Entry {
    Specialized specialized;
    std::uint64_t used;
  };

  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::uint64_t uses_ = 0;
};

std::shared_ptr<Signatures> make_signatures(std::string name) {
  return std::make_shared<Signatures>(std::move(name));
}

// Threads that miss together each trace, as `body` is the user's and no lock may be held for it.
Specialized specialize(Signatures& signatures, std::string structure,
                       std::span<const Operand> arguments,
                       const std::function<Tensors(Tensors, std::shared_ptr<const void>&)>& body) {
  refuse_while_tracing("print another function's graph");
  append_signature(arguments, structure);
  if (std::optional<Specialized> found = signatures.find(structure)) return *std::move(found);

  Trace trace(signatures.name);
  Specialized specialized;
  const Tensors results = body(trace.parameters_for(arguments), specialized.skeleton);
  specialized.composite = std::make_shared<Composite>(define(trace, results));
  signatures.add(std::move(structure), specialized);
  return specialized;
}

const Tensor& placeholder() {
  static const Tensor kPlaceholder = Access::tensor(std::make_shared<TensorState>(nullptr, 0));
  return kPlaceholder;
}

}  // namespace opchain::detail
