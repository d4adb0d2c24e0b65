// The one table of settings. Flags, variables, YAML keys, --help and --check-config all come from
// it.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/status.h"
#include "daemon/config/config.h"

namespace opchain::daemon {

struct Assignment;

struct Setting {
  enum class Form { kValue, kList, kSwitch };

  // "memory_limit". One in a section, such as "limits.pool_bytes", has no flag and no variable.
  std::string key;
  std::string_view help;
  Form form;
  std::string_view placeholder;  // For its value in --help.
  // Replaces the field. The error names just the fault; the caller knows where the value was.
  std::function<Status(Config&, const Assignment&)> assign;
  // The field as YAML, or nothing if it is unset.
  std::function<std::string(const Config&)> show;
  // Whether SIGHUP applies a change to it.
  bool reloadable = false;

  bool only_in_file() const { return key.contains('.'); }
  std::string flag() const;      // "--memory-limit"
  std::string variable() const;  // "OPCHAIN_MEMORY_LIMIT"
};

// Those of a section are adjacent, and follow the others.
std::span<const Setting> settings();

// A setting as someone wrote it.
struct Assignment {
  const Setting* setting;
  std::vector<std::string> values;  // Exactly one, unless the setting is a list.
  // "--threads", "OPCHAIN_THREADS" or "worker.yaml:3: threads".
  std::string origin;
  // What relative paths start from, if not the current folder.
  std::filesystem::path base = {};
};

}  // namespace opchain::daemon
