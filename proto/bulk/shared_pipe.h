// The channel within a host: a ring of shared memory each way. Its socket carries only wake-ups,
// the files that are lent from, and the news that a process has gone.
#pragma once

#include "proto/bulk/pipe.h"

namespace opchain::wire {

Result<std::unique_ptr<Pipe>> make_shared_pipe(Descriptor socket, const Descriptor& file,
                                               bool dialled);

}  // namespace opchain::wire
