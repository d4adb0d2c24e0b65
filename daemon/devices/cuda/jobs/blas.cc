#include "daemon/devices/cuda/jobs/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>

namespace opchain::daemon::cuda {

// clang-format off
#define OPCHAIN_BLAS_FUNCTIONS(X) \
  X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusName) \
  X(cublasLtMatmulDescCreate) X(cublasLtMatmulDescDestroy) X(cublasLtMatmulDescSetAttribute) \
  X(cublasLtMatrixLayoutCreate) X(cublasLtMatrixLayoutDestroy) X(cublasLtMatrixLayoutSetAttribute) \
  X(cublasLtMatmulPreferenceCreate) X(cublasLtMatmulPreferenceDestroy) \
  X(cublasLtMatmulPreferenceSetAttribute) X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)
// clang-format on

// The functions, and a handle in one context. The library itself is never unloaded.
class Blas::Library {
 public:
  explicit Library(Context& context) : context_(context) {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  ~Library() {
    if (handle_ == nullptr) return;
    context_.enter();
    cublasLtDestroy(handle_);
  }

  Status open() {
    void* const library = dlopen("libcublasLt.so.13", RTLD_NOW | RTLD_LOCAL);
    const auto missing = [] {
      return failure(
          ErrorCode::kFailed,
          "a product of floats on a GPU needs cuBLAS 13 on the worker's library path: {}",
          dlerror());
    };
    if (library == nullptr) return missing();
#define OPCHAIN_LOAD(name)                                          \
  (name) = reinterpret_cast<decltype(name)>(dlsym(library, #name)); \
  if ((name) == nullptr) return missing();
    OPCHAIN_BLAS_FUNCTIONS(OPCHAIN_LOAD)
#undef OPCHAIN_LOAD
    cublasLtHandle_t handle = nullptr;
    context_.enter();
    OPCHAIN_RETURN_IF_FAILED(check(cublasLtCreate(&handle), "cublasLtCreate"));
    handle_ = handle;
    return {};
  }

  // For a call from this thread.
  cublasLtHandle_t enter() const {
    context_.enter();
    return handle_;
  }

  Status check(cublasStatus_t status, const char* call) const {
    if (status == CUBLAS_STATUS_SUCCESS) return {};
    OPCHAIN_RETURN_IF_FAILED(context_.health());
    return failure(
        status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::kOutOfMemory : ErrorCode::kFailed,
        "{} failed with {}", call, cublasLtGetStatusName(status));
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OPCHAIN_DECLARE(name) decltype(&::name) name = nullptr;
  OPCHAIN_BLAS_FUNCTIONS(OPCHAIN_DECLARE)
#undef OPCHAIN_DECLARE

 private:
  Context& context_;
  cublasLtHandle_t handle_ = nullptr;
};

namespace {

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

// The compute type alone isn't enough, as environment variables can turn on TF32 and emulation.
std::uint64_t allowed_implementations(DType dtype) {
  std::uint64_t refused = CUBLASLT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_16F;
  if (item_size(dtype) > 2) {
    refused |= CUBLASLT_NUMERICAL_IMPL_FLAGS_HMMA | CUBLASLT_NUMERICAL_IMPL_FLAGS_IMMA |
               CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32 | CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16F |
               CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_16BF | CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_8I;
  }
  return ~refused;
}

// The library's matrices are column-major, so it sees ours transposed, and gets c' = b' a'.
class LibraryPlan final : public GemmPlan {
 public:
  LibraryPlan(std::shared_ptr<const Blas::Library> library, const Gemm& gemm)
      : library_(std::move(library)), dtype_(static_cast<DType>(gemm.dtype)) {}

  Status make(const Gemm& gemm) {
    const Blas::Library& lt = *library_;
    cublasLtHandle_t handle = lt.enter();
    const bool wide = dtype_ == DType::kFloat64;
    OPCHAIN_RETURN_IF_FAILED(
        create(operation_, lt.cublasLtMatmulDescCreate, lt.cublasLtMatmulDescDestroy,
               wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, wide ? CUDA_R_64F : CUDA_R_32F));
    for (const auto& [attribute, operand] : {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, gemm.b),
                                             std::pair(CUBLASLT_MATMUL_DESC_TRANSB, gemm.a)}) {
      const std::int32_t op = operand.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N;
      OPCHAIN_RETURN_IF_FAILED(set(lt.cublasLtMatmulDescSetAttribute, operation_, attribute, op));
    }
    OPCHAIN_RETURN_IF_FAILED(describe(a_, gemm.a, gemm.m, gemm.k, gemm.batches));
    OPCHAIN_RETURN_IF_FAILED(describe(b_, gemm.b, gemm.k, gemm.n, gemm.batches));
    OPCHAIN_RETURN_IF_FAILED(describe(c_, gemm.c, gemm.m, gemm.n, gemm.batches));
    Owned<cublasLtMatmulPreference_t> preference{nullptr, nullptr};
    OPCHAIN_RETURN_IF_FAILED(prefer(preference, gemm));

    int found = 0;
    const cublasStatus_t status =
        lt.cublasLtMatmulAlgoGetHeuristic(handle, operation_.get(), b_.get(), a_.get(), c_.get(),
                                          c_.get(), preference.get(), 1, &choice_, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    OPCHAIN_RETURN_IF_FAILED(lt.check(status, "cublasLtMatmulAlgoGetHeuristic"));
    exists_ = found > 0 && choice_.state == CUBLAS_STATUS_SUCCESS;
    return {};
  }

  bool exists() const override { return exists_; }
  std::size_t workspace_bytes() const override { return choice_.workspaceSize; }

  Status enqueue(const std::byte* a, const std::byte* b, std::byte* c, std::byte* workspace,
                 CUstream stream) const override {
    const auto scaled = [&]<class T>(T one, T zero) {
      return library_->cublasLtMatmul(library_->enter(), operation_.get(), &one, b, b_.get(), a,
                                      a_.get(), &zero, c, c_.get(), c, c_.get(), &choice_.algo,
                                      workspace_bytes() > 0 ? workspace : nullptr,
                                      workspace_bytes(), stream);
    };
    return library_->check(dtype_ == DType::kFloat64 ? scaled(1.0, 0.0) : scaled(1.0F, 0.0F),
                           "cublasLtMatmul");
  }

 private:
  template <class Handle>
  Status create(Owned<Handle>& owned, auto creator, cublasStatus_t (*destroyer)(Handle),
                auto... arguments) const {
    Handle made = nullptr;
    OPCHAIN_RETURN_IF_FAILED(
        library_->check(creator(&made, arguments...), "making a cuBLASLt descriptor"));
    owned = Owned<Handle>(made, destroyer);
    return {};
  }

  // The value's type must be the one that the attribute is documented with.
  Status set(auto setter, const auto& owned, auto attribute, auto value) const {
    return library_->check(setter(owned.get(), attribute, &value, sizeof value),
                           "setting a cuBLASLt attribute");
  }

  Status describe(Owned<cublasLtMatrixLayout_t>& layout, const Gemm::Operand& operand,
                  std::uint64_t rows, std::uint64_t columns, std::int64_t batches) const {
    if (operand.transposed == 0) std::swap(rows, columns);
    OPCHAIN_RETURN_IF_FAILED(create(layout, library_->cublasLtMatrixLayoutCreate,
                                    library_->cublasLtMatrixLayoutDestroy, data_type(dtype_), rows,
                                    columns, operand.stride));
    if (batches == 1) return {};
    const auto setter = library_->cublasLtMatrixLayoutSetAttribute;
    OPCHAIN_RETURN_IF_FAILED(set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                 static_cast<std::int32_t>(batches)));
    return set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
  }

  Status prefer(Owned<cublasLtMatmulPreference_t>& preference, const Gemm& gemm) const {
    OPCHAIN_RETURN_IF_FAILED(create(preference, library_->cublasLtMatmulPreferenceCreate,
                                    library_->cublasLtMatmulPreferenceDestroy));
    const auto setter = library_->cublasLtMatmulPreferenceSetAttribute;
    for (const auto& [attribute, operand] :
         {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.b),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.a),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.c),
          std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.c)}) {
      OPCHAIN_RETURN_IF_FAILED(
          set(setter, preference, attribute, static_cast<std::uint32_t>(operand.alignment)));
    }
    OPCHAIN_RETURN_IF_FAILED(set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                 Blas::kMaxWorkspaceBytes));
    // The other schemes keep partial sums in the output's dtype.
    OPCHAIN_RETURN_IF_FAILED(set(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                 std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
    return set(setter, preference, CUBLASLT_MATMUL_PREF_IMPL_MASK, allowed_implementations(dtype_));
  }

  const std::shared_ptr<const Blas::Library> library_;
  const DType dtype_;
  Owned<cublasLtMatmulDesc_t> operation_{nullptr, nullptr};
  Owned<cublasLtMatrixLayout_t> a_{nullptr, nullptr};
  Owned<cublasLtMatrixLayout_t> b_{nullptr, nullptr};
  Owned<cublasLtMatrixLayout_t> c_{nullptr, nullptr};
  cublasLtMatmulHeuristicResult_t choice_ = {};
  bool exists_ = false;
};

}  // namespace

std::shared_ptr<const GemmPlan> Blas::find(const Gemm& gemm) {
  const std::scoped_lock lock(mutex_);
  const auto found = plans_.find(gemm);
  if (found == plans_.end()) return nullptr;
  found->second.last_use = ++uses_;
  return found->second.plan;
}

Result<std::shared_ptr<const GemmPlan>> Blas::plan(const Gemm& gemm) {
  {
    const std::scoped_lock lock(loading_);
    if (library_ == nullptr) {
      auto library = std::make_shared<Library>(context_);
      OPCHAIN_RETURN_IF_FAILED(library->open());
      library_ = std::move(library);
    }
  }
  auto made = std::make_shared<LibraryPlan>(library_, gemm);
  OPCHAIN_RETURN_IF_FAILED(made->make(gemm));

  const std::scoped_lock lock(mutex_);
  if (plans_.size() >= kMaxPlans) {
    plans_.erase(std::ranges::min_element(plans_, {},
                                          [](const auto& entry) { return entry.second.last_use; }));
  }
  return plans_.try_emplace(gemm, Cached{std::move(made), ++uses_}).first->second.plan;
}

std::shared_ptr<Blas> make_blas(Context& context) { return std::make_shared<Blas>(context); }

}  // namespace opchain::daemon::cuda
