// An op's standing in the groups that it takes part in. However the op ends, even if it never
// starts, the other ranks get to hear.
#pragma once

#include "daemon/runtime/op.h"

namespace opchain::daemon {

// On arrival: finds the groups of OpExtras::turns. A fault here is the op's defect.
Status begin_turns(Op& op);
// When the op ends, with a failure that has been blamed.
void end_turns(Op& op, const Status& status);

// Sooner, once it will have no more collectives. It may still send and receive.
void end_collectives(Op& op, const Status& status);

// For any op whose chain has been stopped: declines the sends and recvs that it hasn't begun, and
// now must not. That can't wait for its end, as later ones on other chains would take their places.
void forgo_messages(Op& op);

// One of the op's collectives, as it is about to be started or declined.
struct Entry {
  Group* group;
  Contribution contribution;
};
// Gives the call its key. It fails if the op has no turn that suits the part.
Result<Entry> enter(Op& op, const Part& part, Agreement call, std::uint32_t origin);

// `co_await attend(op, exchange)` goes on when there is news, and until then says what it waits
// for.
inline auto attend(Op& op, const Exchange& exchange) {
  op.extras->exchange = &exchange;
  const bool agreed = exchange.agreed();
  const bool offered = exchange.offer().has_value();
  return op.until(agreed ? Wait::kPeer : Wait::kRanks, [&op, &exchange, agreed, offered] {
    return exchange.outcome() || op.stopped() || exchange.agreed() != agreed ||
           exchange.offer().has_value() != offered;
  });
}

// Whether the exchange has an outcome, as it has at once if the op has been stopped.
bool is_over(Op& op, Exchange& exchange);
// Once for each, when it is over: counts its bytes, and tells any observer.
void account_for(const Op& op, const Exchange& exchange);

inline HeldBytes held_bytes(const TensorView& view, const Ref<Storage>& storage) {
  return {view.data, view.bytes(), storage};
}

}  // namespace opchain::daemon
