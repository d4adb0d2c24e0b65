// Pools, pinned memory, copies, and memory that is mapped and shared. The host can't touch a device
// address: it lies in a reservation without access, and its bytes are elsewhere.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <span>

#include "tests/simulator/state.h"

namespace opchain::simulator::driver {
namespace {

using Kind = Allocation::Kind;

constexpr std::size_t kGranularity = std::size_t{2} << 20;

struct Pool {
  int device = 0;
  std::shared_ptr<Allocation::Rights> rights;
};

// What cuMemCreate() makes: a memory file whose name says which device it is on.
struct Physical {
  int descriptor = -1;
  int device = 0;
  std::size_t size = 0;
  bool exportable = false;
  bool counted = false;

  ~Physical() {
    close(descriptor);
    if (counted) state().used_bytes[device] -= size;
  }
};

auto& pools = *new Handles<CUmemoryPool, Pool>("a pool");
auto& physicals = *new Handles<CUmemGenericAllocationHandle, Physical>("physical memory");
auto& reservations = *new std::map<std::uint64_t, std::size_t>;
auto& mappings = *new std::map<std::uint64_t, std::shared_ptr<Physical>>;

std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

std::shared_ptr<std::byte> map(std::size_t bytes, int flags, int descriptor) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  require(data != MAP_FAILED, nullptr, CUDA_ERROR_OUT_OF_MEMORY);
  return {static_cast<std::byte*>(data), [bytes](std::byte* mapped) { munmap(mapped, bytes); }};
}

// Addresses go round a large ring, with a gap after each, and step over those still in use.
std::uint64_t take_addresses(std::size_t bytes, std::size_t alignment) {
  constexpr std::size_t kRingBytes = std::size_t{64} << 30;
  constexpr std::size_t kGapBytes = 4096;
  static void* const ring =
      mmap(nullptr, kRingBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(ring != MAP_FAILED, "no room for device addresses", CUDA_ERROR_OUT_OF_MEMORY);
  const auto start = reinterpret_cast<std::uint64_t>(ring);
  static std::uint64_t next = start;
  for (int laps = 0; laps < 2;) {
    const std::uint64_t base = round_up(next + kGapBytes, alignment);
    const std::uint64_t end = base + bytes;
    if (end > start + kRingBytes) {
      next = start;
      ++laps;
      continue;
    }
    next = end;
    const auto reserved = reservations.lower_bound(end + kGapBytes);
    if (reserved != reservations.begin()) {
      const auto [other, size] = *std::prev(reserved);
      if (other + size > base) {
        next = other + size;
        continue;
      }
    }
    reservations[base] = bytes;
    return base;
  }
  throw Refusal{CUDA_ERROR_OUT_OF_MEMORY, "no device addresses are left"};
}

void charge(int device, std::size_t bytes) {
  require(bytes <= kDeviceBytes - state().used_bytes[device], nullptr, CUDA_ERROR_OUT_OF_MEMORY);
  state().used_bytes[device] += bytes;
}

int device_at(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE, "the location is not a device");
  require_device(location.id);
  return location.id;
}

void grant(Allocation::Rights& rights, std::span<const CUmemAccessDesc> grants) {
  for (const CUmemAccessDesc& given : grants) {
    const unsigned bit = 1U << device_at(given.location);
    rights.read = (rights.read & ~bit) | (given.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE ? bit : 0);
    rights.write =
        (rights.write & ~bit) | (given.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? bit : 0);
  }
}

std::shared_ptr<Allocation> allocate(Kind kind, std::uint64_t base, std::size_t size, int device) {
  auto allocation = std::make_shared<Allocation>();
  allocation->kind = kind;
  allocation->base = base;
  allocation->size = size;
  allocation->device = device;
  add_allocation(allocation);
  return allocation;
}

std::shared_ptr<Allocation> starting_at(std::uint64_t base, Kind kind) {
  auto allocation = find_allocation(base, 1);
  if (!allocation || allocation->base != base || allocation->kind != kind || allocation->freed ||
      allocation->free_is_enqueued) {
    misuse("an address is not that of a live allocation of the right kind, as in a double free");
  }
  return allocation;
}

// One end of a copy or a fill.
struct Extent {
  Extent(std::uint64_t address, std::size_t length, bool is_written)
      : allocation(find_allocation(address, length)), bytes(length), write(is_written) {
    require(allocation != nullptr, "the memory is pageable, or the range overruns its allocation");
    if (allocation->freed || allocation->free_is_enqueued) misuse("a copy or fill of freed memory");
    const unsigned allowed = write ? allocation->rights->write : allocation->rights->read;
    require((allowed & (1U << allocation->device | 1U << context().device)) != 0,
            "the mapping has not been given that access");
    first = address - allocation->base;
  }

  std::byte* open() const {
    std::lock_guard lock(state().mutex);
    record_use(*allocation, first, first + bytes, write);
    return open_allocation(*allocation) + first;
  }

  std::shared_ptr<Allocation> allocation;
  std::size_t first = 0;
  std::size_t bytes;
  bool write;
};

Steps step_of(const char* name, std::function<void()> run) {
  return {std::make_shared<Step>(Step{&context(), name, false, nullptr, std::move(run)})};
}

void copy(Stream& stream, CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  if (bytes == 0) return;
  if (to < from + bytes && from < to + bytes) misuse("the ends of a copy overlap");
  const Extent target(to, bytes, true);
  const Extent source(from, bytes, false);
  stream.launch(step_of("a copy", [=] { std::memcpy(target.open(), source.open(), bytes); }));
}

void require_in(CUcontext handle, CUdeviceptr address) {
  const auto allocation = find_allocation(address, 1);
  require(allocation && allocation->kind != Kind::kPinned, "an end is not device memory");
  require(reinterpret_cast<Context*>(handle) == state().primary[allocation->device],
          "an end is not on its context's device", CUDA_ERROR_INVALID_CONTEXT);
}

}  // namespace
}  // namespace opchain::simulator::driver

using namespace opchain::simulator::driver;

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  return call([&] {
    context();
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED, "the type must be pinned");
    const int device = device_at(properties->location);
    const Allocation::Rights own{1U << device, 1U << device};
    *handle =
        pools.add(std::make_shared<Pool>(Pool{device, std::make_shared<Allocation::Rights>(own)}));
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return call([&] {
    context();
    pools.at(handle);
    pools.remove(handle);
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return call([&] {
    context();
    pools.at(handle);
    require(value && attribute != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT &&
                attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            "the attribute can't be set");
  });
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* grants, size_t count) {
  return call([&] {
    context();
    grant(*pools.at(handle)->rights, {grants, count});
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t /*kept_bytes*/) {
  return call([&] {
    context();
    pools.at(handle);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool handle,
                                 CUstream on) {
  return call([&] {
    Stream& stream = stream_of(on);
    const Pool& pool = *pools.at(handle);
    require_no_capture();
    require(bytes > 0, "the size is 0");
    charge(pool.device, bytes);
    *address = take_addresses(bytes, 256);
    const auto allocation = allocate(Kind::kPooled, *address, bytes, pool.device);
    allocation->rights = pool.rights;
    stream.push({});
    allocation->allocated = stream.last.stamp;
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream on) {
  return call([&] {
    Stream& stream = stream_of(on);
    require_no_capture();
    const auto allocation = starting_at(address, Kind::kPooled);
    allocation->free_is_enqueued = true;
    // A real pool gives it to the next allocation, which it then makes wait.
    state().used_bytes[allocation->device] -= allocation->size;
    const auto release = [allocation] {
      std::lock_guard lock(state().mutex);
      record_use(*allocation, 0, allocation->size, true);
      reservations.erase(allocation->base);
      retire(allocation);
    };
    stream.push({{}, step_of("the free", release), {}, false});
  });
}

CUresult cuMemHostAlloc(void** data, size_t bytes, unsigned flags) {
  return call([&] {
    Context& owner = context();
    require_no_capture();
    require(bytes > 0 && flags < 8, "the size is 0, or a flag is unknown");
    auto backing = map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    *data = std::memset(backing.get(), kPoison, bytes);
    const auto allocation =
        allocate(Kind::kPinned, reinterpret_cast<std::uint64_t>(*data), bytes, owner.device);
    allocation->context = &owner;
    allocation->rights = std::make_shared<Allocation::Rights>(Allocation::Rights{~0U, ~0U});
    allocation->backing = std::move(backing);
  });
}

CUresult cuMemFreeHost(void* data) {
  return call([&] {
    context();
    require_no_capture();
    const auto allocation = starting_at(reinterpret_cast<std::uint64_t>(data), Kind::kPinned);
    require_idle(*allocation, "freed");
    retire(allocation);
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream on) {
  return call([&] { copy(stream_of(on), to, from, bytes); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream on) {
  return call([&] {
    Stream& stream = stream_of(on);
    if (bytes == 0) return;
    require_in(to_context, to);
    require_in(from_context, from);
    copy(stream, to, from, bytes);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream on) {
  return call([&] {
    Stream& stream = stream_of(on);
    if (bytes == 0) return;
    const Extent target(to, bytes, true);
    stream.launch(step_of("a fill", [=] { std::memset(target.open(), value, bytes); }));
  });
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return call([&] {
    device_at(properties->location);
    *granularity = kGranularity;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return call([&] {
    context();
    require(flags == 0 && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, "bad flags or type");
    require(bytes > 0 && bytes % kGranularity == 0, "the size is no multiple of the granularity");
    auto physical = std::make_shared<Physical>();
    physical->device = device_at(properties->location);
    physical->size = bytes;
    physical->exportable =
        (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
    charge(physical->device, bytes);
    physical->counted = true;
    const std::string name = "simulated-gpu-" + std::to_string(physical->device);
    physical->descriptor = memfd_create(name.c_str(), MFD_CLOEXEC);
    require(ftruncate(physical->descriptor, bytes) == 0, nullptr, CUDA_ERROR_OUT_OF_MEMORY);
    std::memset(map(bytes, MAP_SHARED, physical->descriptor).get(), kPoison, bytes);
    *handle = physicals.add(std::move(physical));
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return call([&] {
    physicals.at(handle);
    physicals.remove(handle);
    context();
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment,
                             CUdeviceptr /*hint*/, unsigned long long flags) {
  return call([&] {
    context();
    require(flags == 0 && (alignment & (alignment - 1)) == 0, "bad flags or alignment");
    require(bytes > 0 && bytes % kGranularity == 0, "the size is no multiple of the granularity");
    *address = take_addresses(bytes, std::max(alignment, kGranularity));
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return call([&] {
    context();
    const auto found = reservations.find(address);
    require(found != reservations.end() && found->second == bytes, "no such reservation");
    require(mappings.lower_bound(address) == mappings.lower_bound(address + bytes), "it is mapped");
    reservations.erase(found);
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return call([&] {
    context();
    const auto& physical = physicals.at(handle);
    require(flags == 0 && address % kGranularity == 0, "bad flags or alignment");
    require(offset == 0 && bytes == physical->size, "only all of the memory can be mapped",
            CUDA_ERROR_NOT_SUPPORTED);
    const auto after = reservations.upper_bound(address);
    require(after != reservations.begin() &&
                address + bytes <= std::prev(after)->first + std::prev(after)->second,
            "the range is not reserved");
    const auto mapped = find_allocation(address, 1);
    require((!mapped || mapped->freed) &&
                mappings.lower_bound(address) == mappings.lower_bound(address + bytes),
            "the range is mapped");
    auto backing = map(bytes, MAP_SHARED, physical->descriptor);
    const auto allocation = allocate(Kind::kMapped, address, bytes, physical->device);
    allocation->rights = std::make_shared<Allocation::Rights>();
    allocation->backing = std::move(backing);
    mappings[address] = physical;
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return call([&] {
    context();
    const auto allocation = starting_at(address, Kind::kMapped);
    require(bytes == allocation->size, "the range is not that of a mapping");
    require_idle(*allocation, "unmapped");
    retire(allocation);
    mappings.erase(address);
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* grants,
                        size_t count) {
  return call([&] {
    context();
    const auto allocation = starting_at(address, Kind::kMapped);
    require(bytes == allocation->size && count > 0, "the range is not that of a mapping");
    grant(*allocation->rights, {grants, count});
  });
}

CUresult cuMemExportToShareableHandle(void* shared, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return call([&] {
    context();
    const Physical& physical = *physicals.at(handle);
    require(flags == 0 && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && physical.exportable,
            "the memory was not made for that type of handle");
    const int descriptor = fcntl(physical.descriptor, F_DUPFD_CLOEXEC, 0);
    require(descriptor >= 0, nullptr, CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(shared) = descriptor;
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shared,
                                        CUmemAllocationHandleType type) {
  return call([&] {
    context();
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, "the type is not simulated",
            CUDA_ERROR_NOT_SUPPORTED);
    const auto descriptor = reinterpret_cast<std::intptr_t>(shared);
    const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
    auto physical = std::make_shared<Physical>();
    char name[64] = {};
    struct stat status = {};
    require(readlink(link.c_str(), name, sizeof name - 1) > 0 &&
                std::sscanf(name, "/memfd:simulated-gpu-%d", &physical->device) == 1 &&
                fstat(descriptor, &status) == 0,
            "the descriptor is not of exported memory");
    require_device(physical->device);
    physical->size = status.st_size;
    physical->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    require(physical->descriptor >= 0, nullptr, CUDA_ERROR_OPERATING_SYSTEM);
    *handle = physicals.add(std::move(physical));
  });
}
