// From one worker's GPU to another's on the same host, through a window of the source's memory that
// belongs to their connection. bulk.proto has the messages.
#pragma once

#include "daemon/transfer/carrier.h"

namespace opchain::daemon {

// Whether the reply to this GET should name the tensor's GPU, and so offer a window.
bool offers_window(const Carrier& carrier, const wire::Pipe& pipe, const v1::BulkRequest& request,
                   const HeldTensor& source);

// These follow such a reply, on the reactor's thread, and the tensor has settled. They give whether
// its bytes have moved. If not, the bytes are to follow on the pipe.

wire::Async<Result<bool>> send_through_window(Copier& copier, wire::Conversation& conversation,
                                              const TensorView& source);
// `copier` is the destination's, and may be null. `gpu` is the reply's.
wire::Async<Result<bool>> receive_through_window(Copier* copier, wire::Conversation& conversation,
                                                 const std::string& gpu,
                                                 const TensorView& destination);

}  // namespace opchain::daemon
