// The products that are bound by memory, where a library's repacking and its extra pass over
// the output cost more than its kernels gain.
#pragma once

#include "daemon/devices/cpu/blas.h"

namespace opchain::daemon {

inline constexpr std::int64_t kShortInner = 128;

bool has_few_rows(const Product& product);
// That, or a short inner dimension. Or any int32 product, which the libraries lack.
bool is_thin(const Product& product);
void multiply_thin(const Product& product);

}  // namespace opchain::daemon
