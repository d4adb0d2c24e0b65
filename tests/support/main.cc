#define CATCH_CONFIG_RUNNER
#include <dlfcn.h>

#include <catch2/catch.hpp>

#include "tests/support/device_under_test.h"
#include "tests/support/skip.h"

namespace {

bool has_gpu() {
  void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW);
  void* const init = driver == nullptr ? nullptr : ::dlsym(driver, "cuInit");
  return init != nullptr && reinterpret_cast<int (*)(unsigned)>(init)(0) == 0;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace opchain::testing;
  if (on_simulator()) ::setenv("TEST_DEVICE", "cuda", 1);
  if (on_gpu() && !on_simulator() && !has_gpu()) skip("there is no GPU");
  return Catch::Session().run(argc, argv);
}
