#include "daemon/config/yaml_document.h"

#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "core/system/small_file.h"
#include "core/text.h"

namespace opchain::daemon {
namespace {

// For faults that the parser's own message doesn't name, and that are hard to see.
std::string_view likely_cause(const std::string& text) {
  const auto has = [&](const char* part) { return text.contains(part); };
  if (has("\n\t")) return " (indent with spaces, not tabs)";
  if (has("\u00a0")) return " (the file has a no-break space, which YAML takes for a letter)";
  if (has("]:")) return " (an address such as \"[::1]:7470\" needs its quotes)";
  return "";
}

// YAML::Load() ignores what follows the first document, and YAML::LoadAll() never returns from a
// stray comma.
std::optional<YAML::Mark> find_second_document(const std::string& text) {
  using YAML::anchor_t;
  using YAML::Mark;
  using Style = YAML::EmitterStyle::value;
  struct : YAML::EventHandler {
    Mark start;
    void OnDocumentStart(const Mark& mark) override { start = mark; }
    void OnDocumentEnd() override {}
    void OnNull(const Mark&, anchor_t) override {}
    void OnAlias(const Mark&, anchor_t) override {}
    void OnScalar(const Mark&, const std::string&, anchor_t, const std::string&) override {}
    void OnSequenceStart(const Mark&, const std::string&, anchor_t, Style) override {}
    void OnSequenceEnd() override {}
    void OnMapStart(const Mark&, const std::string&, anchor_t, Style) override {}
    void OnMapEnd() override {}
  } document;
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  parser.HandleNextDocument(document);
  if (!parser.HandleNextDocument(document)) return std::nullopt;
  return document.start;
}

}  // namespace

YamlDocument::YamlDocument(const std::filesystem::path& path) : name_(printable(path.native())) {}

Result<YamlDocument> YamlDocument::read(const std::filesystem::path& path, std::size_t max_bytes) {
  Result<std::string> text = read_small_file(path, max_bytes);
  if (!text.ok()) return text.status();
  // A lone CR ends a line in YAML but not in yaml-cpp, where a comment would swallow the file.
  if (!text->contains('\n')) std::ranges::replace(*text, '\r', '\n');
  YamlDocument document(path);
  try {
    document.root_ = YAML::Load(*text);
    if (const std::optional<YAML::Mark> extra = find_second_document(*text)) {
      return invalid("{}: the file must be one YAML document, but another starts here",
                     document.place(*extra));
    }
  } catch (const YAML::Exception& error) {
    return invalid("{}: not valid YAML: {}{}", document.place(error.mark), printable(error.msg),
                   likely_cause(*text));
  }
  return document;
}

std::string YamlDocument::place(const YAML::Mark& mark) const {
  return fmt::format("{}:{}", name_, mark.line + 1);
}

Status YamlDocument::for_each(const YAML::Node& map, const Visitor& visit,
                              const std::string& prefix) const {
  if (map.IsNull()) return {};
  if (!map.IsMap()) {
    return invalid("{}: expected lines of the form `key: value`, with a space after the colon",
                   place(map.Mark()));
  }
  std::map<std::string, int> lines;
  for (const auto& entry : map) {
    const std::string key = prefix + entry.first.Scalar();
    const YAML::Mark mark = entry.first.Mark();
    if (const auto [earlier, fresh] = lines.emplace(key, mark.line + 1); !fresh) {
      return invalid("{}: {} is already set on line {}", place(mark), key, earlier->second);
    }
    OPCHAIN_RETURN_IF_FAILED(visit(key, entry.second, place(mark)));
  }
  return {};
}

Result<std::vector<std::string>> scalars_of(const YAML::Node& value, bool may_be_list) {
  std::vector<YAML::Node> items = {value};
  if (may_be_list && value.IsSequence())
    items = std::vector<YAML::Node>(value.begin(), value.end());
  if (items.empty() || value.IsNull()) return invalid("it has no value");
  std::vector<std::string> texts;
  for (const YAML::Node& item : items) {
    if (!item.IsScalar()) {
      return invalid("it takes {}",
                     may_be_list ? "a value, or a list of values" : "a single value");
    }
    texts.push_back(item.Scalar());
  }
  return texts;
}

}  // namespace opchain::daemon
