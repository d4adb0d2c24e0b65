// Between the wire's messages and core's types. Decoding trusts nothing.
#pragma once

#include "core/graph/graph.h"
#include "opchain/v1/op.pb.h"

namespace opchain::wire {

void encode(const Status& error, v1::Error& out);
Status decode(const v1::Error& error);

void encode(const TensorSpec& spec, v1::TensorSpec& out);
void encode(const TensorInfo& info, v1::TensorSpec& out);
// The result has passed validate().
Result<TensorSpec> decode(const v1::TensorSpec& spec);

void encode(const Attributes& attributes, v1::Attributes& out);
Status decode(const v1::Attributes& attributes, Attributes& out);

void encode(const Ticket& ticket, v1::Ticket& out);
Ticket decode(const v1::Ticket& ticket);

void encode(const Part& part, v1::Part& out);
Status decode(const v1::Part& part, Part& out);
void encode(const GroupPlan& plan, v1::GroupPlan& out);
GroupPlan decode(const v1::GroupPlan& plan);

void encode(const Graph& graph, v1::Graph& out);
// The result is within Limits, and has yet to pass complete().
Status decode(const v1::Graph& graph, Graph& out);

// The longest is far enough off to be no deadline, and near enough not to overflow a clock.
inline std::chrono::microseconds timeout_of(std::uint64_t microseconds) {
  return std::chrono::microseconds(std::min(microseconds, std::uint64_t{1} << 50));
}

// The byte credits that an op costs.
inline std::size_t credit_bytes(const v1::Op& op) {
  return op.data().size() + (8 * static_cast<std::size_t>(op.inputs_size())) +
         (op.has_attributes() ? op.attributes().ByteSizeLong() : 0) +
         (op.has_graph() ? op.graph().ByteSizeLong() : 0) +
         (op.has_seen() ? op.seen().ByteSizeLong() : 0);
}

}  // namespace opchain::wire
