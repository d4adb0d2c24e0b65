// What libFuzzer calls. The build names the target.
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/targets.h"

using opchain::fuzz::FUZZ_TARGET;

// Writes the seeds to the folder that FUZZ_SEEDS names, before libFuzzer reads its corpus.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* const folder = std::getenv("FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : FUZZ_TARGET.seeds()) {
    std::ofstream(std::filesystem::path(folder) / ("seed-" + std::to_string(++number))) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FUZZ_TARGET.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
