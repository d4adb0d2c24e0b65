// Destroying a UCC context safely, and without spinning. No setting gives either, so the executable
// exports two functions that UCC then calls in place of the real ones:
//
// - ucp_request_check_status(), which UCC polls until each other rank has answered the closing of
//   its connection. One that is idle or stopped won't, so ours pauses.
// - ucc_mpool_cleanup(), which frees the requests before the connections close, although UCX then
//   still writes to an unfinished one. Ours leaves them, a few KiB, if there is one.
//
// Outside close_context() both only call the real ones.
#pragma once

#include "daemon/collective/ucc/library.h"

namespace opchain::daemon::ucc {

// Blocks until every rank that was sent something has answered, closed or died. After that neither
// UCC nor a peer can touch a buffer through the context.
void close_context(const Api& api, ucc_context_h context, bool at_rest);

}  // namespace opchain::daemon::ucc
