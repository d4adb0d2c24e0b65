// A plugin that gets things wrong. UNRULY chooses a fault of the plugin as a whole.
#include <dlfcn.h>
#include <opchain/plugin.h>

#include <cstdlib>
#include <string_view>
#include <thread>

namespace {

void forget_the_output(opchain_call* /*call*/) {}

void give_a_negative_extent(opchain_call* call) {
  const std::int64_t extent = -3;
  call->set_output(call, 0, OPCHAIN_INT8, 1, &extent);
}

void give_a_byte(opchain_call* call) { call->set_output(call, 0, OPCHAIN_INT8, 0, nullptr); }

void want_all_memory(opchain_call* call) {
  give_a_byte(call);
  call->set_scratch_bytes(call, SIZE_MAX);
}

void run_until_cancelled(opchain_call* call) {
  while (call->cancelled(call) == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// It links no CUDA library, and borrows the worker's driver.
void copy_a_byte(opchain_call* call) {
  using Copy = int (*)(void* to, const void* from, std::size_t bytes, void* stream);
  void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto copy = reinterpret_cast<Copy>(::dlsym(driver, "cuMemcpyAsync"));
  if (copy(call->outputs[0].data, call->inputs[0].data, 1, call->stream) != 0) {
    call->fail(call, "the copy failed");
  }
}

}  // namespace

const opchain_plugin* opchain_get_plugin() {
  static opchain_op ops[] = {
      {"unruly.forgetful", "", "cpu", 0, 1, forget_the_output, run_until_cancelled},
      {"unruly.negative", "", "cpu", 0, 1, give_a_negative_extent, run_until_cancelled},
      {"unruly.greedy", "", "cpu", 0, 1, want_all_memory, run_until_cancelled},
      {"unruly.endless", "", "cpu", 0, 1, give_a_byte, run_until_cancelled},
      {"unruly.on_gpu", "", "cuda", 1, 1, give_a_byte, copy_a_byte},
  };
  static opchain_plugin plugin = {OPCHAIN_PLUGIN_VERSION, 5, ops};
  const char* const given = std::getenv("UNRULY");
  const std::string_view fault = given == nullptr ? "" : given;
  if (fault == "version") ++plugin.version;
  if (fault == "name") ops[0].name = "add";
  if (fault == "twice") ops[0].name = ops[1].name;
  if (fault == "device") ops[0].device = "tpu";
  if (fault == "function") ops[0].run = nullptr;
  return &plugin;
}
