#include "tests/cluster/random_program.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace opchain::testing {
namespace {

using Id = std::uint64_t;
using Expected = RandomProgram::Expected;

// Arithmetic wraps, as it does on the worker.
std::int64_t apply(const std::string& name, std::int64_t a, std::int64_t b) {
  const auto x = static_cast<std::uint64_t>(a), y = static_cast<std::uint64_t>(b);
  if (name == "add") return static_cast<std::int64_t>(x + y);
  if (name == "subtract") return static_cast<std::int64_t>(x - y);
  if (name == "multiply") return static_cast<std::int64_t>(x * y);
  if (name == "maximum") return std::max(a, b);
  if (b == -1) return static_cast<std::int64_t>(-x);
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Expected interpret(const v1::Op& op, const std::map<Id, Expected>& live, std::size_t length) {
  Expected result{std::vector<std::int64_t>(length)};
  std::vector<std::vector<std::int64_t>> inputs;
  for (const Id id : op.inputs()) {
    if (id != 0 && live.at(id).root != 0) return {{}, live.at(id).root};
    inputs.push_back(id != 0 ? live.at(id).values
                             : std::vector(length, op.attributes().scalars(0).integer()));
  }
  if (op.name() == "upload") {
    std::ranges::copy(op.data(), reinterpret_cast<char*>(result.values.data()));
  } else if (op.name() == "flip") {
    std::ranges::reverse_copy(inputs[0], result.values.begin());
  } else if (op.name() == "reshape") {
    result.values = inputs[0];
  } else {
    for (std::size_t n = 0; n < length; ++n) {
      if (op.name() == "floor_divide" && inputs[1][n] == 0) return {{}, op.outputs(0)};
      result.values[n] = apply(op.name(), inputs[0][n], inputs[1][n]);
    }
  }
  return result;
}

class Generator {
 public:
  Generator(RandomProgram& program, std::uint64_t seed)
      : program_(program), random_(seed), length_(seed % 8 == 0 ? 70'000 : 1 + below(40)) {}

  void add_op() {
    RandomProgram::Step step{.op = random_op()};
    v1::Op& op = step.op;
    op.add_outputs(++last_id_);
    Chain& chain = chains_[below(chains_.size())];
    op.set_in_chain(chain.tail);
    op.set_out_chain(chain.tail = ++last_id_);
    program_.live[op.outputs(0)] = interpret(op, program_.live, length_);

    for (const Id id : op.inputs()) {
      if (id != 0) uses_[id].emplace_back(program_.steps.size(), chain.number);
    }
    // The chain orders a release after the uses on that chain. The client orders the rest.
    for (const Id id : op.inputs()) {
      if (!program_.live.contains(id) || below(3) != 0) continue;
      op.add_release(id);
      for (const auto& [use, number] : uses_[id]) {
        if (number != chain.number) step.after.push_back(use);
      }
      forget(id);
    }
    program_.steps.push_back(std::move(step));
    if (below(25) == 0) end(chain);
  }

  void maybe_free() {
    if (program_.live.size() < 4 || below(4) != 0) return;
    RandomProgram::Step step{.op = {}, .free = any_live()};
    for (const auto& [use, number] : uses_[step.free]) step.after.push_back(use);
    forget(step.free);
    program_.steps.push_back(std::move(step));
  }

  void end_chains() {
    for (Chain& chain : chains_) end(chain);
  }

 private:
  struct Chain {
    std::size_t number;
    Id tail = 0;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }
  Id any_live() { return std::next(program_.live.begin(), below(program_.live.size()))->first; }
  void forget(Id id) {
    program_.live.erase(id);
    program_.freed.push_back(id);
  }
  void end(Chain& chain) {
    if (chain.tail != 0) program_.steps.push_back({.op = {}, .free = chain.tail});
    chain = {++chains_made_};
  }

  v1::Op random_op() {
    static const std::vector<std::string> kNames = {
        "upload", "upload",   "flip",     "reshape", "add",
        "add",    "subtract", "multiply", "maximum", "floor_divide"};
    v1::Op op;
    op.set_name(program_.live.empty() ? "upload" : kNames[below(kNames.size())]);
    if (op.name() == "upload") {
      std::vector<std::int64_t> values(length_);
      for (std::int64_t& value : values) value = static_cast<std::int64_t>(below(2000)) - 1000;
      op.set_data(values.data(), length_ * sizeof(std::int64_t));
      op.mutable_attributes()->set_dtype(v1::INT64);
      op.mutable_attributes()->add_shape(static_cast<std::int64_t>(length_));
      return op;
    }
    op.add_inputs(any_live());
    if (op.name() == "reshape") op.mutable_attributes()->add_shape(-1);
    if (op.name() == "flip" || op.name() == "reshape") return op;
    op.add_inputs(below(2) == 0 ? 0 : any_live());
    if (op.inputs(1) == 0) {
      op.mutable_attributes()->add_scalars()->set_integer(static_cast<std::int64_t>(below(7)) - 3);
    }
    return op;
  }

  RandomProgram& program_;
  std::mt19937_64 random_;
  std::size_t length_;
  Id last_id_ = 0;
  std::vector<Chain> chains_ = {{0}, {1}, {2}};
  std::size_t chains_made_ = 2;
  // By object: the step and its chain's number.
  std::map<Id, std::vector<std::pair<std::size_t, std::size_t>>> uses_;
};

}  // namespace

RandomProgram::RandomProgram(std::uint64_t seed, std::size_t ops) {
  Generator generator(*this, seed);
  for (std::size_t n = 0; n < ops; ++n) {
    generator.add_op();
    generator.maybe_free();
  }
  generator.end_chains();
}

std::vector<const RandomProgram::Step*> RandomProgram::shuffled(std::uint64_t seed) const {
  // Each step is delayed at random, by anything from a few places to the whole program.
  std::mt19937_64 random(seed);
  const std::size_t most = std::size_t{2} << (random() % 10);
  std::vector<std::size_t> due;
  for (const Step& step : steps) {
    std::size_t time = due.size() + (random() % most);
    for (const std::size_t earlier : step.after) time = std::max(time, due[earlier] + 1);
    due.push_back(time);
  }
  std::vector<const Step*> order(steps.size());
  std::iota(order.begin(), order.end(), steps.data());
  std::ranges::stable_sort(order, {}, [&](const Step* step) { return due[step - steps.data()]; });
  return order;
}

}  // namespace opchain::testing
