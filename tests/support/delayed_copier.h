// A copier over host memory whose copies end late, as on a GPU.
#pragma once

#include <memory>

#include "daemon/devices/device.h"

namespace opchain::testing {

// Makes each copy in turn, from another thread, after a delay of up to 200 µs. Nothing is read or
// written before that, so a caller that doesn't wait for the event is found out. All copies have
// ended when it is destroyed.
std::unique_ptr<daemon::Copier> make_delayed_copier();

}  // namespace opchain::testing
