// A YAML file as people save it, for the readers of the configuration and of the tokens.
#pragma once

#include <yaml-cpp/yaml.h>

#include <filesystem>
#include <functional>

#include "core/status.h"

namespace opchain::daemon {

// Every error names the file and the line.
class YamlDocument {
 public:
  // `place` is "worker.yaml:3".
  using Visitor = std::function<Status(const std::string& key, const YAML::Node& value,
                                       const std::string& place)>;

  static Result<YamlDocument> read(const std::filesystem::path& path, std::size_t max_bytes);

  const YAML::Node& root() const { return root_; }
  // Visits the entries of a map, which may be empty but has no key twice. Each key gets `prefix`.
  Status for_each(const YAML::Node& map, const Visitor& visit,
                  const std::string& prefix = "") const;

 private:
  explicit YamlDocument(const std::filesystem::path& path);
  std::string place(const YAML::Mark& mark) const;

  std::string name_;
  YAML::Node root_;
};

// The text of a scalar or, if it `may_be_list`, of each in a list. There is at least one.
Result<std::vector<std::string>> scalars_of(const YAML::Node& value, bool may_be_list);

}  // namespace opchain::daemon
