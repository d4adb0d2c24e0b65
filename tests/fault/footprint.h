// What a process holds of the system's, from /proc.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>

namespace opchain::testing::fault {

// Counts by kind, such as "descriptors of socket" or "threads called opchaind".
using Footprint = std::map<std::string, std::size_t>;

Footprint footprint_of(pid_t pid);

// The most that a process may hold when it has no session. It has no more sockets or shared memory
// than when it was new. Its other descriptors and its threads come with the first use of each part.
Footprint baseline(const Footprint& when_new, Footprint after_first_use);

// For people. It is empty if there is none.
std::string excess(const Footprint& now, const Footprint& baseline);

}  // namespace opchain::testing::fault
