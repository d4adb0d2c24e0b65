#include "daemon/plugins/plugins.h"

#include <absl/strings/ascii.h>
#include <dlfcn.h>

#include <algorithm>

#include "core/limits.h"
#include "core/text.h"

namespace opchain::daemon {
namespace {

// No op of opchain's has a dot, so no later version can take a plugin's name.
bool is_valid_name(std::string_view name) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
  return name.size() <= Limits::kMaxNameBytes && name.contains('.') &&
         std::ranges::all_of(name, allowed);
}

Status add(const opchain_op& op, CustomOps& ops) {
  const std::string name = op.name == nullptr ? "" : op.name;
  if (!is_valid_name(name)) return invalid("{} is not a name like \"plugin.op\"", quote(name));
  if (op.summary == nullptr || op.device == nullptr || op.infer == nullptr || op.run == nullptr) {
    return invalid("{} lacks a summary, a device or a function", name);
  }
  if (op.device != std::string_view("cpu") && op.device != std::string_view("cuda")) {
    return invalid("{} is for a {} device, and there are cpu and cuda", name, quote(op.device));
  }
  if (op.input_count < 0 || op.output_count < 0 ||
      std::cmp_greater(std::max(op.input_count, op.output_count), Limits::kMaxCustomOperands)) {
    return invalid("{} must have 0 to {} inputs and outputs", name, Limits::kMaxCustomOperands);
  }
  return ops.emplace(name, op).second ? Status() : invalid("{} is defined twice", name);
}

Status load(const std::filesystem::path& library, CustomOps& ops) {
  void* const handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry = handle == nullptr ? nullptr : ::dlsym(handle, "opchain_get_plugin");
  if (entry == nullptr) return invalid("{}", printable(::dlerror()));
  const opchain_plugin* const plugin = reinterpret_cast<decltype(&opchain_get_plugin)>(entry)();
  if (plugin == nullptr) return invalid("it declined to start");
  if (plugin->version < 1 || plugin->version > OPCHAIN_PLUGIN_VERSION) {
    return failure(ErrorCode::kVersionMismatch,
                   "it is for version {} of the plugin interface, and this worker has version {}",
                   plugin->version, OPCHAIN_PLUGIN_VERSION);
  }
  for (std::int32_t n = 0; n < plugin->op_count; ++n) {
    OPCHAIN_RETURN_IF_FAILED(add(plugin->ops[n], ops));
  }
  return {};
}

}  // namespace

Result<CustomOps> load_plugins(std::span<const std::filesystem::path> libraries) {
  CustomOps ops;
  for (const std::filesystem::path& library : libraries) {
    if (const Status status = load(library, ops); !status.ok()) {
      return failure(status.code(), "plugin {}: {}", quote(library.native()), status.message());
    }
  }
  return ops;
}

}  // namespace opchain::daemon
