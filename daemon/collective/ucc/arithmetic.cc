#include "daemon/collective/ucc/arithmetic.h"

namespace opchain::daemon::ucc {
namespace {

std::optional<Arithmetic> for_integers(ucc_datatype_t as_declared, ucc_datatype_t as_unsigned,
                                       std::size_t item_bytes, Reduction reduction) {
  // clang-format off
  switch (reduction) {
    // Only unsigned arithmetic is sure to wrap.
    case Reduction::kSum: return Arithmetic{as_unsigned, UCC_OP_SUM, item_bytes};
    case Reduction::kProduct: return Arithmetic{as_unsigned, UCC_OP_PROD, item_bytes};
    case Reduction::kMin: return Arithmetic{as_declared, UCC_OP_MIN, item_bytes};
    case Reduction::kMax: return Arithmetic{as_declared, UCC_OP_MAX, item_bytes};
    case Reduction::kAnd: return Arithmetic{as_unsigned, UCC_OP_BAND, item_bytes};
    case Reduction::kOr: return Arithmetic{as_unsigned, UCC_OP_BOR, item_bytes};
    case Reduction::kXor: return Arithmetic{as_unsigned, UCC_OP_BXOR, item_bytes};
    case Reduction::kMean: break;
  }
  // clang-format on
  return std::nullopt;
}

std::optional<Arithmetic> for_bools(Reduction reduction) {
  using enum Reduction;
  if (reduction == kMean) return std::nullopt;
  if (reduction == kXor) return Arithmetic{.op = UCC_OP_LXOR};
  const bool any = reduction == kSum || reduction == kMax || reduction == kOr;
  return Arithmetic{.op = any ? UCC_OP_LOR : UCC_OP_LAND};
}

// UCC's minimum and maximum can lose a NaN.
std::optional<Arithmetic> for_floats(ucc_datatype_t type, std::size_t item_bytes,
                                     Reduction reduction) {
  using enum Reduction;
  if (reduction != kSum && reduction != kMean && reduction != kProduct) return std::nullopt;
  return Arithmetic{type, reduction == kProduct ? UCC_OP_PROD : UCC_OP_SUM, item_bytes};
}

}  // namespace

std::optional<Arithmetic> find_arithmetic(DType dtype, Reduction reduction) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return for_bools(reduction);
    case DType::kInt8: return for_integers(UCC_DT_INT8, UCC_DT_UINT8, 1, reduction);
    case DType::kInt16: return for_integers(UCC_DT_INT16, UCC_DT_UINT16, 2, reduction);
    case DType::kInt32: return for_integers(UCC_DT_INT32, UCC_DT_UINT32, 4, reduction);
    case DType::kInt64: return for_integers(UCC_DT_INT64, UCC_DT_UINT64, 8, reduction);
    case DType::kUInt8: return for_integers(UCC_DT_UINT8, UCC_DT_UINT8, 1, reduction);
    case DType::kUInt16: return for_integers(UCC_DT_UINT16, UCC_DT_UINT16, 2, reduction);
    case DType::kUInt32: return for_integers(UCC_DT_UINT32, UCC_DT_UINT32, 4, reduction);
    case DType::kUInt64: return for_integers(UCC_DT_UINT64, UCC_DT_UINT64, 8, reduction);
    case DType::kFloat32: return for_floats(UCC_DT_FLOAT32, 4, reduction);
    case DType::kFloat64: return for_floats(UCC_DT_FLOAT64, 8, reduction);
    // On a CPU, UCC lacks the one and truncates the other.
    case DType::kFloat16: case DType::kBFloat16: break;
  }
  // clang-format on
  return std::nullopt;
}

}  // namespace opchain::daemon::ucc
