// What the fuzzers have found, each cut down to the ops that matter. play() does the checking.
#include <google/protobuf/text_format.h>

#include <catch2/catch.hpp>

#include "tests/fuzz/rig.h"

namespace opchain::fuzz {
namespace {

// The batches of one session.
Reached play_text(std::initializer_list<std::string> texts, const Setting& setting = {}) {
  std::vector<v1::Batch> batches;
  for (const std::string& text : texts) {
    REQUIRE(google::protobuf::TextFormat::ParseFromString(text, &batches.emplace_back()));
  }
  return play({batches}, setting);
}

TEST_CASE("an op that waits for the memory of an unfetched export ends with its session") {
  const Reached succeeded = play_text({R"(
      ops { name: 'full' attributes { shape: 100 scalars { real: 1 } } outputs: 1 out_chain: 2 }
      ops { name: 'export' inputs: 1 outputs: 3 in_chain: 2 out_chain: 4 reply: 1 }
      ops { name: 'negative' inputs: 1 outputs: 5 in_chain: 4 reply: 2 })"},
                                      {.memory_bytes = 1 * kKiB});
  CHECK(succeeded == Reached{"export"});
}

}  // namespace
}  // namespace opchain::fuzz
