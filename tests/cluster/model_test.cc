// Random programs, arriving out of order, against an in-order interpreter.
#include <random>

#include "tests/cluster/random_program.h"
#include "tests/cluster/raw_session.h"

namespace {

using Steps = std::vector<const RandomProgram::Step*>;

void send_one_by_one(RawSession& session, const Steps& steps) {
  for (const RandomProgram::Step* const step : steps) {
    (step->free != 0 ? session.free(step->free) : session.execute(step->op)).throw_if_failed();
  }
  session.execute("name: 'sync' reply: 1").throw_if_failed();
}

void send_in_batches(RawSession& session, const Steps& steps, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  RawStream stream(session);
  v1::Batch batch;
  std::uint64_t sequence = 0;
  const auto flush = [&] {
    batch.set_sequence(++sequence);
    REQUIRE(stream.send(batch));
    batch.Clear();
  };
  for (const RandomProgram::Step* const step : steps) {
    if (step->free != 0) {
      batch.add_frees(step->free);
    } else {
      *batch.add_ops() = step->op;
    }
    if (random() % 16 == 0 || batch.ByteSizeLong() > kMiB) flush();
  }
  *batch.add_ops() = parse<v1::Op>("name: 'sync' reply: 1");
  flush();
  CHECK_FALSE(stream.next_result().has_error());
}

}  // namespace

TEST_CASE("random programs give the results of an in-order interpreter, in any order of arrival",
          "[heavy]") {
  // Credits would stop a client from sending large uploads so far ahead of their turn.
  const WorkerProcess worker({.yaml = "limits: {chain_bytes: 1GiB, session_bytes: 1GiB}",
                              .delayed = GENERATE(false, true)});
  const bool batched = GENERATE(false, true);
  std::size_t failures = 0, values = 0;

  for (std::uint64_t seed = 1; seed <= (kSanitized ? 8 : 24); ++seed) {
    INFO("seed " << seed);
    const RandomProgram program(seed, 200);
    RawSession session(worker);
    REQUIRE(session.open().ok());
    batched ? send_in_batches(session, program.shuffled(seed), seed)
            : send_one_by_one(session, program.shuffled(seed));

    // Two objects carry the same error exactly if they stem from the same op.
    std::map<std::uint64_t, std::uint64_t> error_by_root, root_by_error;
    for (const auto& [id, expected] : program.live) {
      INFO("object " << id);
      const oc::Result<Ints> actual = session.fetch(id);
      REQUIRE(code_of(actual.status()) ==
              (expected.root == 0 ? std::nullopt : std::optional(ErrorCode::kFailed)));
      if (actual.ok()) {
        const bool same = *actual == expected.values;
        REQUIRE(same);
      } else {
        const std::uint64_t error = actual.status().details().id;
        REQUIRE(error_by_root.try_emplace(expected.root, error).first->second == error);
        REQUIRE(root_by_error.try_emplace(error, expected.root).first->second == expected.root);
      }
      ++(actual.ok() ? values : failures);
    }
    for (const std::uint64_t id : program.freed)
      REQUIRE(code_of(session.fetch(id).status()) == ErrorCode::kFreed);

    CHECK(worker.usage().objects == program.live.size());
    for (const auto& [id, expected] : program.live) REQUIRE(session.free(id).ok());
    const Usage left = worker.usage();
    CHECK(left.objects + left.chains + left.queued_ops + left.used_bytes == 0);
  }
  // The programs did exercise what they are meant to.
  CHECK(failures > 20);
  CHECK(values > 100);
  CHECK(worker.usage().in_place_ops > 20);
}
