// Calls of tensor ops on each other's results, for an op stream and for a graph alike.
#pragma once

#include <functional>
#include <optional>

#include "core/ops/registry.h"
#include "tests/fuzz/choices.h"

namespace opchain::fuzz {

using Ids = std::vector<std::uint64_t>;

struct Value {
  // 0 stands for a scalar.
  std::uint64_t id = 0;
  TensorSpec spec = {};
};
using Values = std::vector<Value>;

Ids ids_of(const Values& values);
std::vector<TensorSpec> specs_of(const Values& values);

// It follows each result's spec by the op's own shape rule, so that most calls are right and reach
// the device. That rule meets all the wrong ones too.
class Calls {
 public:
  explicit Calls(Choices& choices) : choices_(choices) {}
  virtual ~Calls() = default;

  Choices& choices() const { return choices_; }
  // Those that later calls may use.
  Values& values() { return values_; }

  // Any op, whose outputs have these specs.
  Values add(std::string_view name, const Values& inputs, const Attributes& attributes = {},
             const std::vector<TensorSpec>& outputs = {});
  // A tensor op. Nothing if the call is wrong.
  std::optional<Value> call(std::string_view name, const Values& inputs,
                            const Attributes& attributes = {});
  void call_any();

  // These make a value if none will do, and favour the latest.
  Value any();
  Values several(std::size_t most);
  Value with_spec(const TensorSpec& spec);

 private:
  // Returns the first of the outputs' consecutive ids.
  virtual std::uint64_t write(std::string_view name, const Ids& inputs,
                              const Attributes& attributes, std::size_t outputs) = 0;
  // Whether this time a wrong call is to be written all the same.
  virtual bool risks_fault() = 0;

  Value make(const TensorSpec& spec);
  Dims axes(const Dims& shape, std::size_t most);
  Attributes window(const TensorSpec& spec);
  void call_creation(const OpDef& op);
  void call_pointwise(const OpDef& op);
  void call_view(const OpDef& op, const Value& x);
  void call_indexing(const OpDef& op, const Value& x);
  void call_other(const OpDef& op, const Value& x);

  Choices& choices_;
  Values values_;
};

}  // namespace opchain::fuzz
