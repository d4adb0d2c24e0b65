// A graph as text.
#include <absl/strings/str_join.h>

#include "core/graph/graph.h"
#include "core/ops/promotion.h"
#include "core/text.h"

namespace opchain {
namespace {

std::string describe(const IndexEntry& entry) {
  if (const auto* const position = std::get_if<std::int64_t>(&entry)) {
    return std::to_string(*position);
  }
  const auto* const slice = std::get_if<Slice>(&entry);
  if (slice == nullptr) return std::holds_alternative<NewAxis>(entry) ? "None" : "...";
  const auto bound = [](std::optional<std::int64_t> at) {
    return at && *at != INT64_MAX && *at != INT64_MIN ? std::to_string(*at) : "";
  };
  return fmt::format("{}:{}{}", bound(slice->start), bound(slice->stop),
                     slice->step == 1 ? "" : fmt::format(":{}", slice->step));
}

// Without those that the output's spec shows.
void add_attributes(const Attributes& given, std::vector<std::string>& words) {
  if (given.axes) words.push_back("axes=" + to_string(*given.axes));
  if (!given.index.empty()) {
    const auto add = [](std::string* out, const IndexEntry& entry) { *out += describe(entry); };
    words.push_back(fmt::format("[{}]", absl::StrJoin(given.index, ", ", add)));
  }
  if (!given.strides.empty()) {
    words.push_back(fmt::format("shape={}, strides={}, offset={}", to_string(given.shape),
                                to_string(given.strides), given.offset));
  }
  if (given.descending) words.emplace_back("descending");
  if (given.right) words.emplace_back("right");
  if (!given.name.empty()) words.push_back(quote(given.name));
  if (!given.path.empty()) words.push_back(quote(given.path));
}

// Values are numbered afresh, without gaps, and on through the bodies.
class Listing {
 public:
  void add(const Graph& graph, const std::string& indent) {
    std::vector<std::string> names(graph.values.size());
    const auto define = [&](std::string* out, ValueId id) {
      names[id] = fmt::format("%{}", ++count_);
      *out += fmt::format("{}: {}", names[id], to_string(graph.values[id]));
    };
    text += fmt::format("{}{}({}):\n", indent, printable(graph.name),
                        absl::StrJoin(graph.parameters, ", ", define));
    for (const GraphNode& node : graph.nodes) {
      std::vector<std::string> words;
      words.reserve(node.inputs.size());
      auto scalar = node.attributes.scalars.begin();
      for (const ValueId id : node.inputs) {
        words.push_back(id == 0 ? to_string(*scalar++) : names[id]);
      }
      while (scalar != node.attributes.scalars.end()) words.push_back(to_string(*scalar++));
      add_attributes(node.attributes, words);
      text += fmt::format("{}  {}{}{}({})\n", indent, absl::StrJoin(node.outputs, ", ", define),
                          node.outputs.empty() ? "" : " = ", printable(node.name),
                          absl::StrJoin(words, ", "));
      for (const auto& body : node.bodies) add(*body, indent + "    ");
    }
    const auto name = [&](std::string* out, ValueId id) { *out += " " + names[id]; };
    text += fmt::format("{}  return{}\n", indent, absl::StrJoin(graph.results, ",", name));
  }

  std::string text;

 private:
  std::size_t count_ = 0;
};

}  // namespace

std::string to_string(const Graph& graph) {
  Listing listing;
  listing.add(graph, "");
  return listing.text;
}

}  // namespace opchain
