#include "daemon/config/yaml_file.h"

#include <algorithm>

#include "core/text.h"
#include "daemon/config/spelling.h"
#include "daemon/config/yaml_document.h"

namespace opchain::daemon {
namespace {

constexpr std::size_t kMaxFileBytes = 256 * kKiB;
constexpr char kSection[] = "limits";

std::string suggestion(const std::string& key) {
  std::vector<std::string> keys = {kSection};
  for (const Setting& setting : settings()) keys.push_back(setting.key);
  const std::string meant = near_miss(key, keys);
  if (meant.empty()) return "; --check-config without a file lists the settings";
  if (const std::size_t dot = meant.find('.'); dot != std::string::npos) {
    return fmt::format("; did you mean {}, under {}?", meant.substr(dot + 1), kSection);
  }
  const bool in_section = key.contains('.');
  return fmt::format("; did you mean {}{}?", meant, in_section ? ", at the top level" : "");
}

Status read_section(const YamlDocument& document, const YAML::Node& section,
                    const std::string& prefix, const std::filesystem::path& base,
                    std::vector<Assignment>& assignments) {
  const auto read = [&](const std::string& key, const YAML::Node& value, const std::string& place) {
    if (key == kSection) return read_section(document, value, key + ".", base, assignments);

    const auto setting = std::ranges::find(settings(), key, &Setting::key);
    if (setting == settings().end()) {
      return invalid("{}: {} is not a setting{}", place, quote(key), suggestion(key));
    }
    const std::string origin = fmt::format("{}: {}", place, key);
    // A dotted key can repeat one of a section.
    if (const auto earlier = std::ranges::find(assignments, &*setting, &Assignment::setting);
        earlier != assignments.end()) {
      return invalid("{} is already set, at {}", origin, earlier->origin);
    }
    auto values = scalars_of(value, setting->form == Setting::Form::kList);
    if (!values.ok()) return invalid("{}: {}", origin, values.status().message());
    assignments.push_back({&*setting, std::move(*values), origin, base});
    return Status();
  };
  return document.for_each(section, read, prefix);
}

}  // namespace

Result<std::vector<Assignment>> read_yaml_file(const std::filesystem::path& path) {
  const Result<YamlDocument> document = YamlDocument::read(path, kMaxFileBytes);
  if (!document.ok()) return document.status();
  std::vector<Assignment> assignments;
  OPCHAIN_RETURN_IF_FAILED(
      read_section(*document, document->root(), "", path.parent_path(), assignments));
  return assignments;
}

}  // namespace opchain::daemon
