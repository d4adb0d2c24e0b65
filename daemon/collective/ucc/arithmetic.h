// Which of UCC's types and operations gives a reduction.
#pragma once

#include <opchain/dtype.h>
#include <opchain/reduction.h>
#include <ucc/api/ucc.h>

#include <optional>

namespace opchain::daemon::ucc {

struct Arithmetic {
  ucc_datatype_t type = UCC_DT_UINT8;
  ucc_reduction_op_t op = UCC_OP_SUM;
  std::size_t item_bytes = 1;
};

// Nothing if UCC can't give what Reduction promises. For a mean it is the sum.
std::optional<Arithmetic> find_arithmetic(DType dtype, Reduction reduction);

}  // namespace opchain::daemon::ucc
