// Initialisation, the devices, and their primary contexts.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tests/simulator/simulator.h"
#include "tests/simulator/state.h"

namespace opchain::simulator::driver {

State& state() {
  static auto* const instance = new State;
  return *instance;
}

void misuse(const std::string& reason) {
  std::fprintf(stderr, "simulated CUDA: misuse: %s\n", reason.c_str());
  std::abort();
}

Context& context() {
  require(current_context, "the thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
  require(current_context->retained > 0, "the current context has been released",
          CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(current_context->error == CUDA_SUCCESS, nullptr, current_context->error);
  return *current_context;
}

void require_context(const Context* owner) {
  if (owner->retained == 0) misuse("an object is used after its context has been released");
  require(owner->error == CUDA_SUCCESS, nullptr, owner->error);
  require(owner == &context(), "the object is not of the current context",
          CUDA_ERROR_INVALID_HANDLE);
}

void require_device(int device) {
  require(device >= 0 && device < state().devices, "no such device", CUDA_ERROR_INVALID_DEVICE);
}

void forget_work(Context& context) {
  for (const auto& weak : context.streams) {
    if (auto stream = weak.lock()) state().host.add({stream->last.stamp.stream, UINT64_MAX});
  }
  ++state().host_version;
}

void fail(Context& context, CUresult error) {
  std::lock_guard lock(state().mutex);
  if (context.error == CUDA_SUCCESS) context.error = error;
  forget_work(context);
}

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

struct ErrorText {
  CUresult result;
  const char* name;
  const char* text;
};
#define OPCHAIN_ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}
constexpr ErrorText kErrors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    OPCHAIN_ERROR(INVALID_VALUE, "invalid argument"),
    OPCHAIN_ERROR(OUT_OF_MEMORY, "out of memory"),
    OPCHAIN_ERROR(NOT_INITIALIZED, "not initialised"),
    OPCHAIN_ERROR(NO_DEVICE, "no device"),
    OPCHAIN_ERROR(INVALID_DEVICE, "invalid device"),
    OPCHAIN_ERROR(INVALID_IMAGE, "invalid image"),
    OPCHAIN_ERROR(INVALID_CONTEXT, "invalid context"),
    OPCHAIN_ERROR(NO_BINARY_FOR_GPU, "no code for the device"),
    OPCHAIN_ERROR(INVALID_PTX, "invalid PTX"),
    OPCHAIN_ERROR(OPERATING_SYSTEM, "a system call failed"),
    OPCHAIN_ERROR(INVALID_HANDLE, "invalid handle"),
    OPCHAIN_ERROR(ILLEGAL_STATE, "illegal state"),
    OPCHAIN_ERROR(NOT_FOUND, "symbol not found"),
    OPCHAIN_ERROR(NOT_READY, "not ready"),
    OPCHAIN_ERROR(ILLEGAL_ADDRESS, "an illegal memory access"),
    OPCHAIN_ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    OPCHAIN_ERROR(MISALIGNED_ADDRESS, "a misaligned address"),
    OPCHAIN_ERROR(LAUNCH_FAILED, "a kernel failed"),
    OPCHAIN_ERROR(NOT_SUPPORTED, "not supported"),
    OPCHAIN_ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during a capture"),
    OPCHAIN_ERROR(STREAM_CAPTURE_INVALIDATED, "the capture has failed"),
    OPCHAIN_ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture is another thread's"),
};
#undef OPCHAIN_ERROR

CUresult describe(CUresult result, const char* ErrorText::* part, const char** out) {
  const auto* found = std::ranges::find(kErrors, result, &ErrorText::result);
  *out = found == std::end(kErrors) ? nullptr : found->*part;
  return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

int attribute_value(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 4;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      return 1;
    default:
      misuse("device attribute " + std::to_string(attribute) + " is not simulated");
  }
}

// Waits for its work, and frees the pinned memory that was allocated in it.
void destroy(Context& context) {
  std::unique_lock lock(state().mutex, std::adopt_lock);
  for (const auto& weak : std::vector(context.streams)) {
    if (auto stream = weak.lock()) {
      stream->destroyed = true;
      stream->given.notify_one();
      stream->progressed.wait(lock, [&] { return stream->done == stream->last.stamp.tick; });
    }
  }
  lock.release();
  forget_work(context);
  std::vector<std::shared_ptr<Allocation>> pinned;
  for (const auto& [base, allocation] : state().allocations) {
    if (allocation->context == &context && !allocation->freed) pinned.push_back(allocation);
  }
  for (const auto& allocation : pinned) retire(allocation);
}

}  // namespace
}  // namespace opchain::simulator::driver

using namespace opchain::simulator::driver;

CUresult cuInit(unsigned flags) {
  std::lock_guard lock(state().mutex);
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (state().devices > 0) return CUDA_SUCCESS;
  state().devices = std::clamp(std::atoi(variable("SIMULATED_GPUS").c_str()), 0, kMaxDevices);
  state().fault_file = variable("SIMULATED_FAULT_FILE");
  state().pause_file = variable("SIMULATED_PAUSE_FILE");
  return state().devices > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  return describe(error, &ErrorText::name, name);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return describe(error, &ErrorText::text, text);
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] { *count = state().devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call([&] {
    require_device(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call([&] {
    require_device(device);
    require(length > 0, "no room for the name");
    std::snprintf(name, length, "Simulated GPU");
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return call([&] {
    require_device(device);
    // Like a real one, it is not text.
    for (int i = 0; i < 16; ++i) uuid->bytes[i] = static_cast<char>(i * 0x11);
    uuid->bytes[15] = static_cast<char>(device);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] {
    require_device(device);
    *value = attribute_value(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call([&] {
    require_device(device);
    *bytes = kDeviceBytes;
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call([&] {
    require_device(device);
    require_device(peer);
    *can = device != peer;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return call([&] {
    require_device(device);
    Context*& primary = state().primary[device];
    if (!primary) primary = &state().contexts.emplace_back();
    primary->device = device;
    ++primary->retained;
    *handle = reinterpret_cast<CUcontext>(primary);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call([&] {
    require_device(device);
    Context* primary = state().primary[device];
    require(primary, "the context is not retained", CUDA_ERROR_INVALID_CONTEXT);
    if (--primary->retained > 0) return;
    state().primary[device] = nullptr;
    destroy(*primary);
  });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return call([&] {
    auto* wanted = reinterpret_cast<Context*>(handle);
    require(!wanted || std::ranges::contains(state().primary, wanted),
            "the context is unknown, or has been released", CUDA_ERROR_INVALID_CONTEXT);
    current_context = wanted;
  });
}

int opchain::simulator::current_device() { return current_context ? current_context->device : -1; }
