// Putting a tensor somewhere: on another worker, or under a name.
#include <opchain/tensor.h>

#include "client/src/apply.h"
#include "client/src/chain_owner.h"
#include "client/src/fork.h"
#include "client/src/graph/trace.h"
#include "client/src/link.h"
#include "core/system/secrets.h"

namespace opchain {

using detail::Access;
using detail::TensorState;

Device Tensor::device() const {
  if (Access::state(*this)->trace != 0 && detail::tracing())
    return detail::Trace::current()->device();
  const TensorState& state = *Access::real(*this);
  return Access::device(state.link, state.device);
}

Tensor Tensor::to_device(const Device& target) const {
  if (target == device()) return *this;
  detail::refuse_if_forked();
  detail::refuse_while_tracing("move a tensor to another device");
  detail::Link& source = *state_->link;
  const v1::OpenSessionResponse& session = source.session();

  const std::shared_ptr<TensorState> moved = Access::new_state(target);
  if (const TensorSpec* const spec = state_->known_spec()) moved->describe(*spec);
  TensorState* const input = state_.get();
  TensorState* const output = moved.get();
  if (moved->link == state_->link) {
    submit(
        source,
        {.name = "move", .device = moved->device, .inputs = {&input, 1}, .outputs = {&output, 1}});
    return Access::tensor(moved);
  }

  const auto held = std::make_shared<TensorState>(state_->link, state_->device);
  TensorState* const exported = held.get();
  detail::Issue lend{
      .name = "export", .device = state_->device, .inputs = {&input, 1}, .outputs = {&exported, 1}};

  const auto peer = std::make_shared<Peer>(Peer{source.peer_address(), {}});
  if (moved->known_spec() == nullptr || moved->spec.bytes() >= Limits::kMinBulkBytes) {
    peer->bulk = detail::bulk_route(session, peer->address);
  }
  const Attributes attributes{.peer = peer};
  // The export is freed, and the source may go, when the import has ended, however it does.
  const auto claim = source.transfers().begin(detail::ChainOwner::current().scope());
  detail::Issue take{.name = "import",
                     .device = moved->device,
                     .outputs = {&output, 1},
                     .attributes = &attributes,
                     .reply = [held, claim](const detail::Answer& /*answer*/) {}};

  detail::Link::issue_together(source, lend, *moved->link, take, [&] {
    peer->ticket = {session.number(), held->id, ticket_proof(session.session(), held->id),
                    session.incarnation()};
  });
  return Access::tensor(moved);
}

Future<void> publish(const std::string& name, const Tensor& tensor) {
  detail::require_text("name", name);
  return detail::side_effect(tensor.device(), "publish", {.name = name}, {tensor});
}

}  // namespace opchain
