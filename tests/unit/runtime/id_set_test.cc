#include "daemon/runtime/id_set.h"

#include <algorithm>
#include <catch2/catch.hpp>
#include <numeric>
#include <random>
#include <set>

using opchain::daemon::Id;
using opchain::daemon::IdSet;

TEST_CASE("an id set agrees with a plain set, and dense ids end up as one run") {
  std::mt19937_64 random(GENERATE(range(0, 20)));
  std::vector<Id> ids(200);
  std::iota(ids.begin(), ids.end(), 1);
  std::ranges::shuffle(ids, random);

  IdSet set(1000);
  std::set<Id> model;
  for (const Id id : ids) {
    set.insert(id);
    model.insert(id);
    const Id probe = random() % 203;
    REQUIRE(set.contains(id));
    REQUIRE(set.contains(probe) == model.contains(probe));
  }
  CHECK(set.runs() == 1);
}

TEST_CASE("an id set stays bounded by closing its oldest gaps") {
  IdSet set(4);
  for (Id id = 10; id <= 100; id += 10) set.insert(id);
  set.insert(UINT64_MAX);
  CHECK(set.runs() == 4);
  for (Id id = 10; id <= 100; id += 10) CHECK(set.contains(id));
  CHECK(set.contains(15));
  CHECK_FALSE(set.contains(95));
  CHECK_FALSE(set.contains(5));
}
