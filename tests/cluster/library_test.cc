// The compositions and fusion from C++. tests/python compares them with NumPy at length; these run
// under the sanitizers too.
#include <cmath>
#include <random>

#include "core/ops/registry.h"
#include "tests/cluster/cluster_test.h"
#include "tests/cluster/raw_session.h"

using oc::Slice;

TEST_CASE("compositions rearrange, sort, scan and scatter") {
  const TestCluster test(1, {.delayed = GENERATE(false, true)});
  const oc::Device& d = test.devices[0];
  const oc::Tensor x = oc::asarray(Ints{3, 0, 3, 1, 5, 0}, {2, 3}, d);
  const oc::Tensor i = oc::asarray(Ints{2, 0, 2}, d);

  CHECK(ints(oc::triu(x, 1)) == Ints{0, 0, 3, 0, 0, 0});
  CHECK(ints(oc::meshgrid({i, i[Slice{0, 2}]})[1]) == Ints{2, 2, 2, 0, 0, 0});
  CHECK(ints(oc::roll(x, {1}, 1)) == Ints{3, 3, 0, 0, 1, 5});
  CHECK(ints(oc::tile(i, {2})) == Ints{2, 0, 2, 2, 0, 2});
  CHECK(ints(oc::repeat(x[1], i)) == Ints{1, 1, 0, 0});
  CHECK(ints(oc::stack(oc::unstack(x), 1)) == Ints{3, 1, 0, 5, 3, 0});
  CHECK(ints(oc::pad(x[1], {{2, 1}}, oc::PadMode::kReflect)) == Ints{0, 5, 1, 5, 0, 5});
  CHECK(ints(oc::sort(x, 0)) == Ints{1, 0, 0, 3, 5, 3});
  CHECK(ints(oc::argsort(x, -1, true)) == Ints{0, 2, 1, 1, 0, 2});
  CHECK(ints(oc::searchsorted(oc::sort(i), x[1] + 1, true)) == Ints{3, 3, 1});
  CHECK(ints(oc::top_k(x, 1).values) == Ints{3, 5});
  CHECK(ints(oc::unique_all(x).inverse_indices) == Ints{2, 0, 2, 1, 3, 0});
  CHECK(ints(oc::unique_counts(x).counts) == Ints{2, 1, 2, 1});
  CHECK(ints(oc::nonzero(x)[1]) == Ints{0, 2, 0, 1});
  CHECK(ints(oc::cumulative_sum(x, 0, {}, true)) == Ints{0, 0, 0, 3, 0, 3, 4, 5, 3});
  CHECK(ints(oc::prod(x + 1, 1)) == Ints{16, 12});
  CHECK(ints(oc::tensordot(x, x)) == Ints{44});
  CHECK(ints(oc::scatter_add(x, {i}, 10, 1)) == Ints{13, 0, 23, 11, 5, 20});
  CHECK(ints(oc::update(x, {Slice{}, Slice{.step = -2}}, i[Slice{0, 2}])) ==
        Ints{0, 0, 2, 0, 5, 2});
  CHECK(ints(oc::dynamic_slice(x, x[{1, 0}], 2, 1)) == Ints{0, 3, 5, 0});
  CHECK(floats(oc::softmax(oc::full({2}, 1000, DType::kFloat32, d))) == Floats{0.5, 0.5});
  CHECK(oc::random::bits(oc::random::key(0, d), {}).item<std::uint64_t>() == 0x99ba4efe6b200159);
}

TEST_CASE("ops are issued on a tensor whose shape depends on data that isn't there yet") {
  const TestCluster test(1);
  const oc::Scope scope;
  const oc::Tensor never =
      scope.run([&] { return slow_op(test.cluster.devices()[0], 1h).to_device(test.devices[0]); });
  const oc::Tensor found = oc::nonzero(oc::expand_dims(never))[0];
  const oc::Tensor total = oc::sum(found * 2);
  scope.cancel();
  CHECK(error_of([&] { total.shape(); }).code() == ErrorCode::kCancelled);
}

TEST_CASE("a slice update of a cache runs in place, within memory for one cache", "[heavy]") {
  const TestCluster test(1, {.flags = {"--memory-limit=40MiB"}});
  oc::Tensor cache = oc::zeros({32, kMiB}, DType::kUInt8, test.devices[0]);
  const oc::Tensor row = mebibytes(1, test.devices[0]);
  oc::Tensor offset = oc::zeros({}, DType::kInt64, test.devices[0]);
  for (int step = 0; step < 20; ++step) {
    cache = oc::dynamic_update_slice(std::move(cache), row, offset);
    cache = oc::update(std::move(cache), {-1, step}, 2);
    offset += 1;
  }
  CHECK(oc::sum(cache).item<std::uint64_t>() == (20 * kMiB) + 40);
}

TEST_CASE("a fused run gives the bits of its ops") {
  const bool delayed = GENERATE(false, true);
  std::vector<std::vector<Floats>> results;
  std::vector<Usage> usages;
  for (const char* flag : {"--fusion=off", "--fusion=always"}) {
    const TestCluster test(1, {.flags = {flag}, .delayed = delayed});
    const oc::Device& d = test.devices[0];
    const oc::Tensor x =
        oc::reshape(oc::linspace(-9, 9, 701 * 900, DType::kFloat32, d), {701, 900});
    // This holds the chain up, so that all that follows is queued before any of it runs.
    const oc::Scope gate;
    const oc::Tensor held =
        gate.run([&] { return slow_op(test.cluster.devices()[0], 1h).to_device(d); }) + 1;

    const oc::Tensor row = x[0];
    const oc::Tensor kept = oc::exp(oc::tanh(x * x) - row);
    const oc::Tensor sums = oc::sum(kept * 3, 1);
    const oc::Tensor stencil = x[Slice{1}] * 2 + x[Slice{.stop = -1}] - oc::flip(x)[Slice{1}];
    const oc::Tensor peaks = oc::max(oc::sin(oc::matrix_transpose(x)) / 3, 0);
    gate.cancel();
    results.push_back({floats(kept), floats(sums), floats(stencil), floats(peaks)});
    usages.push_back(test.workers[0]->usage());
  }
  CHECK((results[0] == results[1]));
  CHECK(usages[0].fused_ops == 0);
  CHECK(usages[1].fused_ops == 12);
}

TEST_CASE("no op crashes a worker, whatever its operands and attributes") {
  const WorkerProcess worker({.flags = {"--memory-limit=64MiB"}});
  RawSession session(worker);
  REQUIRE(session.open().ok());
  std::mt19937_64 random(1);
  const auto pick = [&](const Ints& options) { return options[random() % options.size()]; };
  const Ints numbers = {0,  0,  1, 1,         1,         2,         2,        3,
                        -1, -2, 6, 1LL << 31, 1LL << 59, INT64_MAX, INT64_MIN};

  std::uint64_t id = 0;
  for (const char* shape : {"", "0", "1", "3", "6", "2, 3", "3, 0", "1, 2, 3"}) {
    for (const char* value : {"integer: 1", "integer: -7", "real: 2"}) {
      REQUIRE(session
                  .execute("name: 'full' attributes { shape: [" + std::string(shape) +
                           "] scalars { " + value + " } } outputs: " + std::to_string(++id))
                  .ok());
    }
  }
  const std::uint64_t tensors = id;
  int succeeded = 0;
  for (int round = 0; round < 150; ++round) {
    for (const oc::OpDef& definition : oc::all_ops()) {
      if (definition.kind == oc::OpKind::kPointwise) continue;
      v1::Op op;
      op.set_name(std::string(definition.name));
      const bool variadic = definition.arity == oc::OpDef::kVariadic;
      for (auto n = variadic ? pick({1, 2, 3, 3, 4}) : definition.arity; n > 0; --n) {
        op.add_inputs(1 + (random() % tensors));
      }
      v1::Attributes& attributes = *op.mutable_attributes();
      for (auto rank = pick({0, 0, 1, 1, 2, 3}); rank > 0; --rank) {
        attributes.add_shape(pick(numbers));
        attributes.add_strides(pick(numbers));
      }
      for (auto n = pick({0, 1, 1, 1, 2}); n > 0; --n)
        attributes.mutable_axes()->add_values(pick(numbers));
      for (auto n = pick({0, 1, 2, 3}); n > 0; --n)
        attributes.add_scalars()->set_integer(pick(numbers));
      attributes.set_offset(pick(numbers));
      op.add_outputs(++id);
      op.set_reply(id);
      const oc::Status status = session.execute(op);
      INFO(op.ShortDebugString() << ": " << (status.ok() ? "" : status.message()));
      REQUIRE((status.ok() || status.code() == ErrorCode::kInvalidArgument ||
               status.code() == ErrorCode::kFailed || status.code() == ErrorCode::kOutOfMemory));
      succeeded += status.ok();
      REQUIRE(session.free(id).ok());
    }
  }
  CHECK(succeeded > 1000);
}
