#include "daemon/config/yaml_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "core/system/small_file.h"
#include "core/text.h"
#include "daemon/config/spelling.h"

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
  const bool in_section = key.find('.') != std::string::npos;
  return fmt::format("; did you mean {}{}?", meant, in_section ? ", at the top level" : "");
}

// For faults that the parser's own message doesn't name, and that are hard to see.
std::string_view likely_cause(const std::string& text) {
  const auto has = [&](const char* part) { return text.find(part) != std::string::npos; };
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

class Reader {
 public:
  explicit Reader(std::filesystem::path path) : path_(std::move(path)) {}

  Result<std::vector<Assignment>> read(const std::string& text) {
    try {
      const YAML::Node root = YAML::Load(text);
      OPCHAIN_RETURN_IF_FAILED(read_section(root, "", root.Mark()));
      if (const std::optional<YAML::Mark> extra = find_second_document(text)) {
        return invalid("{}: the file must be one YAML document, but another starts here",
                       place(*extra));
      }
    } catch (const YAML::Exception& error) {
      return invalid("{}: not valid YAML: {}{}", place(error.mark), printable(error.msg),
                     likely_cause(text));
    }
    return std::move(assignments_);
  }

 private:
  std::string place(const YAML::Mark& mark) const {
    return fmt::format("{}:{}", printable(path_.native()), mark.line + 1);
  }

  Status read_section(const YAML::Node& section, const std::string& prefix,
                      const YAML::Mark& mark) {
    if (section.IsNull()) return {};
    if (!section.IsMap()) {
      return invalid("{}: expected lines of the form `key: value`, with a space after the colon",
                     place(mark));
    }
    for (const auto& entry : section) {
      OPCHAIN_RETURN_IF_FAILED(
          read_entry(prefix + entry.first.Scalar(), entry.second, entry.first.Mark()));
    }
    return {};
  }

  Status read_entry(const std::string& key, const YAML::Node& value, const YAML::Mark& mark) {
    if (const auto [earlier, fresh] = lines_.emplace(key, mark.line + 1); !fresh) {
      return invalid("{}: {} is already set on line {}", place(mark), key, earlier->second);
    }
    if (key == kSection) return read_section(value, key + ".", mark);

    const auto setting = std::ranges::find(settings(), key, &Setting::key);
    if (setting == settings().end()) {
      return invalid("{}: {} is not a setting{}", place(mark), quote(key), suggestion(key));
    }
    Assignment given{&*setting, {}, fmt::format("{}: {}", place(mark), key), path_.parent_path()};
    const bool list = setting->form == Setting::Form::kList;
    std::vector<YAML::Node> items = {value};
    if (list && value.IsSequence()) items = std::vector<YAML::Node>(value.begin(), value.end());
    if (items.empty() || value.IsNull()) return invalid("{}: it has no value", given.origin);
    for (const YAML::Node& item : items) {
      if (!item.IsScalar()) {
        return invalid("{}: it takes {}", given.origin,
                       list ? "a value, or a list of values" : "a single value");
      }
      given.values.push_back(item.Scalar());
    }
    assignments_.push_back(std::move(given));
    return {};
  }

  const std::filesystem::path path_;
  std::map<std::string, int> lines_;  // Of the keys so far.
  std::vector<Assignment> assignments_;
};

}  // namespace

Result<std::vector<Assignment>> read_yaml_file(const std::filesystem::path& path) {
  Result<std::string> text = read_small_file(path, kMaxFileBytes);
  if (!text.ok()) return text.status();
  // A lone CR ends a line in YAML but not in yaml-cpp, where a comment would swallow the file.
  if (text->find('\n') == std::string::npos) std::ranges::replace(*text, '\r', '\n');
  return Reader(path).read(*text);
}

}  // namespace opchain::daemon
