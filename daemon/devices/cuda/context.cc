#include "daemon/devices/cuda/context.h"

#include <algorithm>
#include <array>

namespace opchain::daemon::cuda {
namespace {

constexpr int kLeastCapability = 80;

// After these, every call in the context fails until the process has been restarted.
constexpr std::array kFatalResults = {
    CUDA_ERROR_ILLEGAL_ADDRESS,
    CUDA_ERROR_LAUNCH_TIMEOUT,
    CUDA_ERROR_ASSERT,
    CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUDA_ERROR_MISALIGNED_ADDRESS,
    CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUDA_ERROR_INVALID_PC,
    CUDA_ERROR_LAUNCH_FAILED,
    CUDA_ERROR_ECC_UNCORRECTABLE,
    CUDA_ERROR_NVLINK_UNCORRECTABLE,
    CUDA_ERROR_CONTAINED,
    CUDA_ERROR_TENSOR_MEMORY_LEAK,
    CUDA_ERROR_EXTERNAL_DEVICE,
    CUDA_ERROR_MPS_CLIENT_TERMINATED,
    CUDA_ERROR_CONTEXT_IS_DESTROYED,
    CUDA_ERROR_DEINITIALIZED,
    CUDA_ERROR_UNKNOWN,
};

}  // namespace

Result<Properties> Properties::of(const Driver& driver, int ordinal) {
  Properties gpu;
  gpu.ordinal = ordinal;
  CUresult result = driver.cuDeviceGet(&gpu.device, ordinal);
  const auto ask = [&](auto function, auto... arguments) {
    if (result == CUDA_SUCCESS) result = function(arguments..., gpu.device);
  };
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    ask(driver.cuDeviceGetAttribute, &value, which);
    return value;
  };
  std::array<char, 256> name = {};
  CUuuid uuid = {};
  ask(driver.cuDeviceGetName, name.data(), static_cast<int>(name.size()) - 1);
  ask(driver.cuDeviceGetUuid, &uuid);
  ask(driver.cuDeviceTotalMem, &gpu.memory_bytes);
  gpu.name = name.data();
  gpu.uuid.assign(uuid.bytes, sizeof uuid.bytes);
  gpu.capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  gpu.capability += attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  gpu.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  const bool has_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;

  if (result != CUDA_SUCCESS) {
    return failure(ErrorCode::kNotFound, "GPU {}: {}", ordinal, driver.describe(result));
  }
  if (gpu.capability < kLeastCapability) {
    return invalid("GPU {} ({}) is sm_{}, and sm_{} is the least", ordinal, gpu.name,
                   gpu.capability, kLeastCapability);
  }
  if (!has_pools) return invalid("GPU {} ({}) has no memory pools", ordinal, gpu.name);
  return gpu;
}

// Unloading may wait for the GPU, so it is left to a thread that can.
class Module {
 public:
  Module(Context& context, CUmodule handle) : context_(context), handle_(handle) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() {
    const std::lock_guard lock(context_.mutex_);
    context_.unused_.push_back(handle_);
  }

  CUmodule handle() const { return handle_; }

 private:
  Context& context_;
  CUmodule handle_;
};

Context::~Context() {
  // Releasing a context waits for its kernels, and those of a lost one may never end.
  if (handle_ == nullptr || is_lost_) return;
  unload_unused();
  driver_.cuCtxSetCurrent(nullptr);
  driver_.cuDevicePrimaryCtxRelease(properties_.device);
}

Status Context::open() {
  if (handle_ != nullptr) return health();
  // No error here is a loss, as there is nothing to lose yet.
  const CUresult result = driver_.cuDevicePrimaryCtxRetain(&handle_, properties_.device);
  if (result == CUDA_SUCCESS) return {};
  handle_ = nullptr;
  return failure(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::kOutOfMemory : ErrorCode::kFailed,
                 "can't open GPU {}: {}", properties_.ordinal, driver_.describe(result));
}

const Driver& Context::enter() const {
  // If this fails, so does the call that follows.
  driver_.cuCtxSetCurrent(handle_);
  return driver_;
}

Status Context::health() const {
  if (!is_lost_.load(std::memory_order_acquire)) return {};
  return lost_;
}

void Context::watch(std::function<void(Status)> listener) {
  const std::lock_guard lock(mutex_);
  listener_ = std::move(listener);
}

Status Context::lose(std::string_view why) {
  const std::lock_guard lock(mutex_);
  if (is_lost_) return lost_;
  lost_ = failure(ErrorCode::kDeviceLost, "cuda:{} is lost, with all its tensors: {}",
                  properties_.ordinal, why);
  is_lost_.store(true, std::memory_order_release);
  if (listener_) listener_(lost_);
  return lost_;
}

Status Context::explain(CUresult result, const char* call) {
  const std::string why = fmt::format("{} gave {}", call, driver_.describe(result));
  if (is_lost_ || std::ranges::contains(kFatalResults, result)) return lose(why);
  const bool is_shortage = result == CUDA_ERROR_OUT_OF_MEMORY;
  return failure(is_shortage ? ErrorCode::kOutOfMemory : ErrorCode::kInternal, "{}", why);
}

Result<std::shared_ptr<const Module>> Context::load(const void* image) {
  unload_unused();
  std::array<char, 2048> log = {};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // The driver takes a number in the place of a pointer.
  std::array<void*, 2> values = {log.data(), pointer(log.size() - 1)};
  CUmodule module = nullptr;
  const Status status = check(
      enter().cuModuleLoadDataEx(&module, image, options.size(), options.data(), values.data()),
      "cuModuleLoadDataEx");
  if (status.ok()) return std::make_shared<const Module>(*this, module);
  return log[0] == 0 ? status : failure(status.code(), "{}: {}", status.message(), log.data());
}

Result<Function> Context::find(const std::shared_ptr<const Module>& module, const char* name) {
  Function function{nullptr, module};
  // This loads its code, which would otherwise hold up its first launch.
  OPCHAIN_RETURN_IF_FAILED(
      check(enter().cuModuleGetFunction(&function.handle, module->handle(), name),
            "cuModuleGetFunction"));
  return function;
}

void Context::unload_unused() {
  std::unique_lock lock(mutex_);
  const std::vector<CUmodule> unused = std::exchange(unused_, {});
  lock.unlock();
  for (CUmodule module : unused) enter().cuModuleUnload(module);
}

}  // namespace opchain::daemon::cuda
