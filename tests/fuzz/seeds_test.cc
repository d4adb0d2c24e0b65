// Runs each fuzz target on its seeds, which must reach all that it is there for.
#include <algorithm>
#include <catch2/catch.hpp>

#include "tests/fuzz/targets.h"

namespace opchain::fuzz {
namespace {

void check_seeds(const Target& target, const Reached& wanted) {
  Reached missing = wanted;
  for (int number = 0; const std::string& seed : target.seeds()) {
    INFO("seed-" << ++number);
    for (const std::string& name : target.run(seed)) missing.erase(name);
  }
  CAPTURE(missing);
  CHECK(missing.empty());
}

TEST_CASE("the file fuzzer's seeds are read") { check_seeds(kFiles, {"npy", "safetensors"}); }

TEST_CASE("the op fuzzer's seeds run every kind of op") {
  check_seeds(kOps, {"full",
                     "arange",
                     "add",
                     "where",
                     "index",
                     "window",
                     "concat",
                     "take",
                     "scatter",
                     "assign",
                     "positions",
                     "cumulative_sum",
                     "sort",
                     "searchsorted",
                     "matmul",
                     "sum",
                     "upload",
                     "append",
                     "fetch",
                     "export",
                     "sync",
                     "publish",
                     "lookup",
                     "save",
                     "load",
                     "define",
                     "call",
                     "group.all_reduce",
                     "group.all_to_all"});
}

TEST_CASE("the graph fuzzer's seeds call graphs with every kind of node") {
  check_seeds(kGraphs,
              {"add", "index", "matmul", "sum", "cond", "while_loop", "failed", "publish", "save"});
}

TEST_CASE("the bulk fuzzer's seeds move tensors in every way") {
  check_seeds(kBulk, {"GET", "PUT", "received", "borrowed", "group.all_reduce", "group.broadcast",
                      "group.all_to_all", "group.barrier", "group.recv", "call"});
}

}  // namespace
}  // namespace opchain::fuzz
