// A double of cuBLASLt for the simulated driver. It refuses what the manual refuses, and aborts on
// what the manual leaves undefined.
//
// Its algorithms are as awkward as real ones may be. Each needs all the alignment that it was
// promised, and sums in an order that depends on that. Unless the preference forbids it, float32
// operands are cut to TF32, and partial sums are rounded to the output's type. There is none for a
// product whose inner size is kUnsupportedDepth.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tests/simulator/simulator.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct cublasLtContext {
  int device;
};

namespace opchain::simulator {
namespace {

constexpr std::int64_t kUnsupportedDepth = 77;
constexpr std::size_t kWorkspaceBytes = 4096;
constexpr std::uint64_t kAlgorithmMark = 0x6d61746d756c;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "simulated cuBLASLt: misuse: %s\n", rule);
  std::abort();
}

struct Operation {
  cublasComputeType_t compute;
  cudaDataType_t scale;
  std::array<std::int32_t, 2> transposes = {CUBLAS_OP_N, CUBLAS_OP_N};
};

// Column-major.
struct Layout {
  cudaDataType_t type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t stride;
  std::int32_t batches = 1;
  std::int64_t batch_stride = 0;

  std::int64_t item() const { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }
  std::int64_t offset(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return ((batch * batch_stride) + (column * stride) + row) * item();
  }
  std::size_t bytes() const { return offset(batches - 1, rows, columns - 1); }
  bool operator==(const Layout&) const = default;
};

struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments = {256, 256, 256, 256};
  std::uint64_t implementations = ~std::uint64_t{0};
};

struct Algorithm {
  std::uint64_t mark;
  Preference preference;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class T>
T& object(void* handle) {
  require(handle != nullptr, "a descriptor is null");
  return *static_cast<T*>(handle);
}

template <class T, class Handle>
cublasStatus_t create(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(void* handle) {
  delete static_cast<T*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& field, const void* value, std::size_t bytes) {
  if (value == nullptr || bytes != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

void require_context(cublasLtHandle_t handle) {
  require(handle != nullptr && handle->device == current_device(),
          "the handle's context isn't current");
}

double load(const std::byte* at, cudaDataType_t type) {
  if (type == CUDA_R_64F) return *reinterpret_cast<const double*>(at);
  if (type == CUDA_R_32F) return *reinterpret_cast<const float*>(at);
  if (type == CUDA_R_16F) return __half2float(*reinterpret_cast<const __half*>(at));
  return __bfloat162float(*reinterpret_cast<const __nv_bfloat16*>(at));
}

void store(std::byte* at, cudaDataType_t type, double value) {
  if (type == CUDA_R_64F) {
    *reinterpret_cast<double*>(at) = value;
  } else if (type == CUDA_R_32F) {
    *reinterpret_cast<float*>(at) = static_cast<float>(value);
  } else if (type == CUDA_R_16F) {
    *reinterpret_cast<__half*>(at) = __float2half_rn(static_cast<float>(value));
  } else {
    *reinterpret_cast<__nv_bfloat16*>(at) = __float2bfloat16_rn(static_cast<float>(value));
  }
}

struct Problem {
  Operation operation;
  std::array<Layout, 4> layouts;  // A, B, C and D.

  bool transposed(int side) const { return operation.transposes[side] != CUBLAS_OP_N; }
  std::int64_t rows(int side) const {
    return transposed(side) ? layouts[side].columns : layouts[side].rows;
  }
  std::int64_t columns(int side) const {
    return transposed(side) ? layouts[side].rows : layouts[side].columns;
  }

  cublasStatus_t check() const {
    const Layout& d = layouts[3];
    if (rows(0) != d.rows || columns(1) != d.columns || columns(0) != rows(1) || layouts[2] != d) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    const bool wide = d.type == CUDA_R_64F;
    for (const Layout& layout : layouts) {
      if (layout.stride < layout.rows || layout.rows < 1 || layout.columns < 1 ||
          layout.batches < 1 || layout.batches != d.batches || layout.batch_stride < 0) {
        return CUBLAS_STATUS_INVALID_VALUE;
      }
      if (layout.type != d.type) return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    require(d.batches == 1 || d.batch_stride >= d.offset(0, d.rows, d.columns - 1) / d.item(),
            "the output's matrices overlap");
    const bool typed = operation.compute == (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) &&
                       operation.scale == (wide ? CUDA_R_64F : CUDA_R_32F);
    return typed && columns(0) != kUnsupportedDepth ? CUBLAS_STATUS_SUCCESS
                                                    : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  // The lines along k of one matrix of A or B, one after another.
  template <class T>
  std::vector<T> lines(int side, const std::byte* data, std::int64_t batch, bool cuts) const {
    const Layout& layout = layouts[side];
    const bool by_column = transposed(side) == (side == 0);
    std::vector<T> values;
    values.reserve(layout.rows * layout.columns);
    for (std::int64_t line = 0; line < (by_column ? layout.columns : layout.rows); ++line) {
      for (std::int64_t i = 0; i < columns(0); ++i) {
        const std::int64_t at =
            by_column ? layout.offset(batch, i, line) : layout.offset(batch, line, i);
        const auto value = static_cast<T>(load(data + at, layout.type));
        const std::uint32_t cut =
            std::bit_cast<std::uint32_t>(static_cast<float>(value)) & ~0x1fffU;
        values.push_back(cuts ? std::bit_cast<float>(cut) : value);
      }
    }
    return values;
  }

  template <class T>
  void multiply(const Preference& allowed, T alpha, const std::byte* a, const std::byte* b,
                std::byte* d) const {
    const Layout& out = layouts[3];
    const bool cuts = out.type == CUDA_R_32F &&
                      (allowed.implementations & CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32) != 0;
    const bool rounds = (allowed.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0;
    const std::int64_t k = columns(0);
    const std::int64_t stretch = allowed.alignments[0] + allowed.alignments[1];
    for (std::int64_t batch = 0; batch < out.batches; ++batch) {
      const std::vector<T> left = lines<T>(0, a, batch, cuts);
      const std::vector<T> right = lines<T>(1, b, batch, cuts);
      for (std::int64_t i = 0; i < out.rows * out.columns; ++i) {
        const T* const x = &left[i % out.rows * k];
        const T* const y = &right[i / out.rows * k];
        std::byte* const at = d + out.offset(batch, i % out.rows, i / out.rows);
        T sum = 0;
        for (std::int64_t first = 0; first < k; first += stretch) {
          T part = 0;
          for (std::int64_t p = first; p < std::min(k, first + stretch); ++p) part += x[p] * y[p];
          sum += part;
          if (!rounds) continue;
          store(at, out.type, sum);
          sum = static_cast<T>(load(at, out.type));
        }
        store(at, out.type, alpha * sum);
      }
    }
  }
};

Problem problem_of(void* operation, void* a, void* b, void* c, void* d) {
  return {object<Operation>(operation),
          {object<Layout>(a), object<Layout>(b), object<Layout>(c), object<Layout>(d)}};
}

}  // namespace
}  // namespace opchain::simulator

using namespace opchain::simulator;

OPCHAIN_SIMULATED cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  require(current_device() >= 0, "cublasLtCreate has no context, and would take the first GPU's");
  return create(handle, cublasLtContext{current_device()});
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  require_context(handle);
  return destroy<cublasLtContext>(handle);
}

OPCHAIN_SIMULATED const char* cublasLtGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_INVALID_VALUE) return "CUBLAS_STATUS_INVALID_VALUE";
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "CUBLAS_STATUS_NOT_SUPPORTED";
  return "CUBLAS_STATUS_EXECUTION_FAILED";
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                                          cublasComputeType_t compute,
                                                          cudaDataType_t scale) {
  return create(operation, Operation{compute, scale});
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                                                cublasLtMatmulDescAttributes_t name,
                                                                const void* value,
                                                                std::size_t bytes) {
  require(name == CUBLASLT_MATMUL_DESC_TRANSA || name == CUBLASLT_MATMUL_DESC_TRANSB,
          "that attribute isn't simulated");
  return assign(object<Operation>(operation).transposes[name - CUBLASLT_MATMUL_DESC_TRANSA], value,
                bytes);
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout,
                                                            cudaDataType type, std::uint64_t rows,
                                                            std::uint64_t columns,
                                                            std::int64_t stride) {
  require(type == CUDA_R_16F || type == CUDA_R_16BF || type == CUDA_R_32F || type == CUDA_R_64F,
          "that type isn't simulated");
  return create(layout, Layout{type, static_cast<std::int64_t>(rows),
                               static_cast<std::int64_t>(columns), stride});
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatrixLayoutSetAttribute(
    cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name, const void* value,
    std::size_t bytes) {
  auto& own = object<Layout>(layout);
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(own.batches, value, bytes);
  require(name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "that attribute isn't simulated");
  return assign(own.batch_stride, value, bytes);
}

OPCHAIN_SIMULATED cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

OPCHAIN_SIMULATED cublasStatus_t
cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name,
    const void* value, std::size_t bytes) {
  auto& own = object<Preference>(preference);
  switch (name) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return assign(own.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return assign(own.reductions, value, bytes);
    case CUBLASLT_MATMUL_PREF_IMPL_MASK:
      return assign(own.implementations, value, bytes);
    default:
      const std::size_t matrix = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
      require(matrix < own.alignments.size(), "that attribute isn't simulated");
      return assign(own.alignments[matrix], value, bytes);
  }
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t results[],
    int* found) {
  require_context(handle);
  if (wanted <= 0) return CUBLAS_STATUS_INVALID_VALUE;
  const Problem problem = problem_of(operation, a, b, c, d);
  if (const cublasStatus_t status = problem.check(); status != CUBLAS_STATUS_SUCCESS) return status;
  Algorithm algorithm{kAlgorithmMark, object<Preference>(preference)};
  if (!std::ranges::all_of(algorithm.preference.alignments, std::has_single_bit<std::uint32_t>)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  // Some need a workspace, and some don't.
  std::uint64_t& workspace = algorithm.preference.workspace_bytes;
  workspace = problem.columns(0) % 2 == 0 ? std::min(workspace, kWorkspaceBytes) : 0;
  results[0] = {};
  results[0].workspaceSize = workspace;
  std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

OPCHAIN_SIMULATED cublasStatus_t cublasLtMatmul(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
    cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
    const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
    cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo, void* workspace,
    std::size_t workspace_bytes, cudaStream_t stream) {
  require_context(handle);
  const Problem problem = problem_of(operation, a_layout, b_layout, c_layout, d_layout);
  if (const cublasStatus_t status = problem.check(); status != CUBLAS_STATUS_SUCCESS) return status;
  require(algo != nullptr && algo->data[0] == kAlgorithmMark, "the algorithm isn't a heuristic's");
  const Preference allowed = reinterpret_cast<const Algorithm*>(algo)->preference;
  if (workspace_bytes < allowed.workspace_bytes ||
      reinterpret_cast<std::uintptr_t>(workspace) % 256 != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const std::array<const void*, 4> data = {a, b, c, d};
  for (std::size_t i = 0; i < data.size(); ++i) {
    const Layout& layout = problem.layouts[i];
    if (data[i] == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
    const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(data[i]) | layout.offset(1, 0, 0);
    require(bits % allowed.alignments[i] == 0, "a matrix is less aligned than was promised");
  }
  const cudaDataType_t scale_type = problem.operation.scale;
  const double factor = load(static_cast<const std::byte*>(alpha), scale_type);
  require(load(static_cast<const std::byte*>(beta), scale_type) == 0, "beta isn't simulated");

  const CUresult result = enqueue(stream, [=] {
    std::fill_n(host_address(workspace, workspace_bytes, true), workspace_bytes, std::byte{0xff});
    const std::byte* const left = host_address(a, problem.layouts[0].bytes(), false);
    const std::byte* const right = host_address(b, problem.layouts[1].bytes(), false);
    std::byte* const out = host_address(d, problem.layouts[3].bytes(), true);
    if (scale_type == CUDA_R_64F) return problem.multiply(allowed, factor, left, right, out);
    problem.multiply(allowed, static_cast<float>(factor), left, right, out);
  });
  return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
