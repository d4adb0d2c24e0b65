// An interpreter of PTX: runs a GPU's kernels on the calling thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace opchain::simulator {

/// The extent of a grid in blocks, or of a block in threads.
struct Dimensions {
  uint32_t x = 1;
  uint32_t y = 1;
  uint32_t z = 1;
};

/// Device addresses [base, base + size), whose first byte lies at `host`. Empty where `size` is 0.
struct Region {
  uint64_t base = 0;
  size_t size = 0;
  std::byte* host = nullptr;
};

/// The memory that one run of a kernel may address.
///
/// Its addresses lie below 0xffff'0000'0000'0000: the interpreter keeps shared and local memory,
/// the parameters and a program's own variables above that.
class GlobalMemory {
 public:
  virtual ~GlobalMemory() = default;

  /// The allocation that holds all of the `bytes` at `address`, or an empty region if the access
  /// is illegal. The run remembers the answer, so it must stay valid until the run ends.
  virtual Region resolve(uint64_t address, size_t bytes, bool write) = 0;

  /// Says that the run's reads, or its writes, of the region at `base` spanned the bytes
  /// [first, end), counted from `base`. Called as the run ends, by a Trap too, once for each
  /// region that was read and once for each that was written. An atomic counts as a write.
  virtual void touched(uint64_t base, size_t first, size_t end, bool write) = 0;
};

/// What ends a kernel that would fault or hang on a GPU. The message names the kernel.
class Trap : public std::runtime_error {
 public:
  enum class Kind : uint8_t { kIllegalAddress, kMisalignedAddress, kTrap, kDeadlockedBarrier };

  Trap(Kind cause, const std::string& message) : std::runtime_error(message), kind(cause) {}

  Kind kind;
};

/// An entry point of a Program, which it lives as long as.
struct Kernel;

/// A module of PTX. Every method may be called from many threads at once.
class Program {
 public:
  /// Copies `ptx`, and reads its outline. Throws std::runtime_error at what it does not support.
  static std::shared_ptr<Program> parse(std::string_view ptx);

  virtual ~Program() = default;

  /// The kernel of that name, or null. Its instructions are decoded as it first runs.
  [[nodiscard]] virtual const Kernel* find(std::string_view name) const = 0;
};

/// The size of the kernel's parameters together, each at its alignment.
size_t parameter_bytes(const Kernel& kernel);

/// Whether the kernel's `.maxntid` and `.reqntid`, if it has them, allow such a block.
bool accepts_block(const Kernel& kernel, Dimensions block);

/// Runs the kernel to its end, with `parameter` laid out as parameter_bytes() counts.
///
/// Blocks run one after another, and a block's threads in turn from one barrier to the next, in
/// an order that changes with each launch so that a kernel that depends on it gives itself away.
/// Throws a Trap, or another std::runtime_error that names an instruction it does not support.
void run(const Kernel& kernel, Dimensions grid, Dimensions block,
         std::span<const std::byte> parameter, GlobalMemory& memory,
         size_t dynamic_shared_bytes = 0);

}  // namespace opchain::simulator
