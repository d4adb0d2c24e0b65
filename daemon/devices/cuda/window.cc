#include "daemon/devices/cuda/window.h"

#include "core/limits.h"

namespace opchain::daemon::cuda {
namespace {

constexpr std::size_t kBytes = Limits::kIpcWindowBytes;
constexpr CUmemAllocationHandleType kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemLocation location_of(const Context& context) {
  CUmemLocation location = {};
  location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  location.id = context.properties().ordinal;
  return location;
}

}  // namespace

Result<std::shared_ptr<Region>> Region::create(Context& context, Sharing sharing) {
  const Driver& driver = context.enter();
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = location_of(context);
  if (sharing == Sharing::kShareable) properties.requestedHandleTypes = kDescriptor;

  std::size_t unit = 0;
  OPCHAIN_RETURN_IF_FAILED(context.check(
      driver.cuMemGetAllocationGranularity(&unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
      "cuMemGetAllocationGranularity"));
  if (unit == 0 || kBytes % unit != 0) {
    return failure(ErrorCode::kInternal, "the GPU maps memory in units of {} bytes", unit);
  }
  CUmemGenericAllocationHandle memory = 0;
  OPCHAIN_RETURN_IF_FAILED(
      context.check(driver.cuMemCreate(&memory, kBytes, &properties, 0), "cuMemCreate"));
  return map(context, memory);
}

Result<std::shared_ptr<Region>> Region::import(Context& context, int descriptor) {
  CUmemGenericAllocationHandle memory = 0;
  void* const handle = reinterpret_cast<void*>(std::intptr_t{descriptor});  // NOLINT(*-int-to-ptr)
  // Not Context::check(): whatever a peer sends must not pass for the loss of this GPU.
  const Driver& driver = context.enter();
  const CUresult result = driver.cuMemImportFromShareableHandle(&memory, handle, kDescriptor);
  if (result != CUDA_SUCCESS) return invalid("{}", driver.describe(result));
  return map(context, memory);
}

// The driver refuses to map more than the allocation has.
Result<std::shared_ptr<Region>> Region::map(Context& context, CUmemGenericAllocationHandle memory) {
  auto region = std::make_shared<Region>(context, memory);
  const Driver& driver = context.enter();
  const CUmemAccessDesc access{location_of(context), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUresult result = driver.cuMemAddressReserve(&region->start_, kBytes, 0, 0, 0);
  if (result == CUDA_SUCCESS) result = driver.cuMemMap(region->start_, kBytes, 0, memory, 0);
  region->mapped_ = result == CUDA_SUCCESS;
  if (region->mapped_) result = driver.cuMemSetAccess(region->start_, kBytes, &access, 1);
  // It may be a peer's, as above.
  if (result != CUDA_SUCCESS) {
    return failure(ErrorCode::kFailed, "can't map GPU memory: {}", driver.describe(result));
  }
  return region;
}

Region::~Region() {
  const Driver& driver = context_.enter();
  if (mapped_) driver.cuMemUnmap(start_, kBytes);
  if (start_ != 0) driver.cuMemAddressFree(start_, kBytes);
  driver.cuMemRelease(memory_);
}

int Region::share() const {
  int descriptor = -1;
  const CUresult result =
      context_.enter().cuMemExportToShareableHandle(&descriptor, memory_, kDescriptor, 0);
  return result == CUDA_SUCCESS ? descriptor : -1;
}

}  // namespace opchain::daemon::cuda
