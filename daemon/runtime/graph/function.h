// A graph that a session has defined, and the plans that it has been run with.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/graph/graph.h"
#include "daemon/runtime/counted.h"

namespace opchain::daemon {

struct Plan;
class Session;

class Function : public Counted<Function> {
 public:
  // Checks a graph from the wire, and counts it against the session's limit while it lasts.
  static Result<Ref<Function>> define(Session& session, std::unique_ptr<Graph> graph);
  ~Function();

  const Graph& graph() const { return *graph_; }

  // A plan that no other call is using, for arguments as make_plan() takes them.
  Result<std::unique_ptr<Plan>> take_plan(std::span<const TensorView* const> arguments);
  // Its slots are empty.
  void keep(std::unique_ptr<Plan> plan);

 private:
  Function(Session& session, std::unique_ptr<Graph> graph, std::size_t size);

  void drop_oldest_plan();

  Session& session_;
  std::unique_ptr<Graph> graph_;
  std::size_t size_;
  // All its plans. Each past the first counts against the limit as the graph does.
  std::size_t plan_count_ = 0;
  // The idle ones. The one used last is the last.
  std::vector<std::unique_ptr<Plan>> plans_;
};

}  // namespace opchain::daemon
