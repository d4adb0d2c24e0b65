// Where ops stand in their groups, in terms that can be matched with the other ranks' answers.
#pragma once

#include "daemon/runtime/session.h"
#include "opchain/v1/diagnosis.pb.h"

namespace opchain::daemon {

// to_string(call), or for many tensors only their number.
std::string label_of(const Agreement& call);

// For an op that attends an exchange, or is a group.join.
void describe_meeting(const Op& op, v1::Wait& wait);
// Adds what the op has yet to bring to its groups to Wait.upcoming.
void add_upcoming(const Op& op, v1::Wait& wait);
// After its waits have been listed.
void list_seats(const Session& session, v1::SessionWaits& out);

}  // namespace opchain::daemon
