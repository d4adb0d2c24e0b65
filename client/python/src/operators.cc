#include "client/python/src/operators.h"

#include "client/python/src/call.h"
#include "client/python/src/function.h"
#include "client/python/src/module.h"
#include "client/src/graph/numbers.h"
#include "client/src/ops/compose.h"

namespace opchain::python {
namespace {

using namespace nb::literals;

// Otherwise an operator leaves the matter to the other operand.
bool is_operand(nb::handle object) {
  PyObject* const raw = object.ptr();
  return Array::of(object) != nullptr || PyFloat_Check(raw) || PyLong_Check(raw) ||
         PyList_Check(raw) || PyTuple_Check(raw) || nb::hasattr(object, "__array__") ||
         nb::hasattr(object, "__dlpack__");
}

TensorObject not_implemented() { return {nb::borrow(Py_NotImplemented)}; }

Tensor issue(const OpDef& op, std::span<const Operand> operands) {
  return op.name == "pow" ? pow(operands[0], operands[1]) : detail::apply(op.name, operands);
}

// An operator on numbers alone gives a number, and a function gives a tensor.
enum class Form : bool { kOperator, kFunction };

TensorObject compute(const OpDef& op, std::span<const nb::handle> arguments,
                     Form form = Form::kOperator) {
  Call call;
  for (const nb::handle argument : arguments) call.see(argument);
  std::array<Value, 3> values;
  bool has_tensor = false;
  for (std::size_t n = 0; n < arguments.size(); ++n) {
    const bool needed = op.kind == OpKind::kMatmul ||
                        (form == Form::kFunction && n + 1 == arguments.size() && !has_tensor);
    values[n] = needed ? Value{call.tensor(arguments[n])} : call.value(arguments[n], op.typing);
    const Tensor& tensor = values[n].tensor;
    has_tensor = has_tensor || (tensor && !detail::is_number(tensor));
  }
  const std::array<Operand, 3> operands{values[0], values[1], values[2]};
  Tensor result = issue(op, std::span(operands).first(arguments.size()));
  if (op.kind == OpKind::kMatmul) {
    const TensorSpec* const spec = detail::Access::state(result)->known_spec();
    if (spec != nullptr && spec->shape.size() <= 2) call.set_row_major(true);
  }
  return call.result(std::move(result));
}

// As in NumPy, the result must have the target's shape, and a dtype of no higher kind.
TensorObject compute_in_place(const OpDef& op, nb::handle self, nb::handle other) {
  Call call;
  call.see(self);
  Array& array = *Array::of(self);
  // Like the numbers that they stand for, traced ones never change.
  if (detail::tracing() && detail::is_number(array.read()))
    return compute(op, std::array{self, other});
  Value operand = op.kind == OpKind::kMatmul ? Value{call.tensor(other)} : call.value(other);
  if (operand.tensor) operand.tensor = array.apart(other, std::move(operand.tensor));
  const TensorSpec own = array.spec();

  const bool is_tensor = operand.tensor && !detail::is_number(operand.tensor);
  const TensorSpec* const specs[] = {&own, is_tensor ? &detail::spec_of(operand.tensor) : nullptr};
  Attributes attributes;
  if (!is_tensor) {
    attributes.scalars = {operand.tensor ? detail::stand_in_for(operand.tensor) : operand.scalar};
  }
  Inferred inferred;
  Status fault = infer(op, attributes, specs, inferred);
  const DType dtype = inferred.output.dtype;
  if (fault.ok() && inferred.output.shape != own.shape) {
    fault =
        invalid("a result of shape {} can't be stored in place", to_string(inferred.output.shape));
  } else if (fault.ok() && (kind_of(dtype) > kind_of(own.dtype) ||
                            (is_signed(dtype) && is_unsigned(own.dtype)))) {
    fault = invalid(Cause::kDType, "a result of {} can't be stored in place", to_string(dtype));
  }
  // An op that is sure to fail would take the old values with it.
  if (fault.ok() && !operand.tensor && can_fail(op, inferred.compute) && own.size() > 0) {
    const auto number = convert<double>(operand.scalar);
    if (op.name == "pow" ? number < 0 : number == 0) fault = op.integer_fault();
  }
  if (!fault.ok()) throw detail::wrong_call(op.name, attributes, specs, fault);

  array.modify([&](Tensor&& value) {
    if (dtype == own.dtype) return issue(op, std::array<Operand, 2>{std::move(value), operand});
    return astype(issue(op, std::array<Operand, 2>{value, operand}), own.dtype);
  });
  return {nb::borrow(self)};
}

void bind_binary(nb::class_<Array>& tensor, const std::string& method, std::string_view name,
                 bool arithmetic) {
  const OpDef* const op = find_op(name);
  const auto define = [&](const std::string& prefix, auto function) {
    tensor.def(("__" + prefix + method + "__").c_str(),
               [op, function](nb::handle_t<Array> self, TensorLike other) {
                 return is_operand(other.object) ? function(*op, self, other.object)
                                                 : not_implemented();
               },
               nb::is_operator());
  };
  define("",
         [](const OpDef& op, nb::handle a, nb::handle b) { return compute(op, std::array{a, b}); });
  if (!arithmetic) return;
  define("r",
         [](const OpDef& op, nb::handle b, nb::handle a) { return compute(op, std::array{a, b}); });
  define("i",
         [](const OpDef& op, nb::handle a, nb::handle b) { return compute_in_place(op, a, b); });
}

// A bound that no value of x can pass is as good as none.
std::optional<Value> bound(Call& call, const std::optional<TensorLike>& given, DType dtype,
                           bool upper) {
  if (!given) return std::nullopt;
  Value value = call.value(given->object);
  const bool idle =
      !value.tensor && !fits(value.scalar, dtype) && (convert<double>(value.scalar) > 0) == upper;
  return idle ? std::nullopt : std::optional(std::move(value));
}

TensorObject clip_between(TensorLike argument, std::optional<TensorLike> min,
                          std::optional<TensorLike> max) {
  Call call;
  for (const auto& each : {std::optional(argument), min, max}) {
    if (each) call.see(each->object);
  }
  const Tensor x = call.tensor(argument.object);
  const std::optional<Value> low = bound(call, min, x.dtype(), false);
  const std::optional<Value> high = bound(call, max, x.dtype(), true);
  if (high) return call.result(clip(x, low ? Operand(*low) : x, *high));
  if (!low) return call.result(x);
  Tensor raised = maximum(x, *low);
  const bool keeps = kind_of(raised.dtype()) == kind_of(x.dtype());
  return call.result(keeps ? detail::converted(std::move(raised), x.dtype()) : raised);
}

}  // namespace

void bind_operators(nb::class_<Array>& tensor) {
  using Names = std::initializer_list<std::pair<const char*, const char*>>;
  // clang-format off
  for (const auto& [method, op] : Names{
           {"add", "add"}, {"sub", "subtract"}, {"mul", "multiply"}, {"truediv", "divide"},
           {"floordiv", "floor_divide"}, {"mod", "remainder"}, {"pow", "pow"}, {"matmul", "matmul"},
           {"and", "bitwise_and"}, {"or", "bitwise_or"}, {"xor", "bitwise_xor"},
           {"lshift", "bitwise_left_shift"}, {"rshift", "bitwise_right_shift"}}) {
    bind_binary(tensor, method, op, true);
  }
  for (const auto& [method, op] : Names{
           {"eq", "equal"}, {"ne", "not_equal"}, {"lt", "less"}, {"le", "less_equal"},
           {"gt", "greater"}, {"ge", "greater_equal"}}) {
    bind_binary(tensor, method, op, false);
  }
  for (const auto& [method, name] : Names{
           {"__neg__", "negative"}, {"__pos__", "copy"}, {"__abs__", "abs"},
           {"__invert__", "bitwise_invert"}}) {
    tensor.def(method, [op = find_op(name)](nb::handle_t<Array> x) { return compute(*op, std::array<nb::handle, 1>{x}); });
  }
  // clang-format on
}

// Each op of the registry is a function of the module, but for those that take more than operands.
void bind_pointwise(nb::module_& module) {
  for (const OpDef& definition : all_ops()) {
    const std::string name(definition.name);
    const bool special = name == "astype" || name == "bounded" || name == "copy" ||
                         name == "clip" || name == "threefry";
    if ((definition.kind != OpKind::kPointwise && name != "matmul") || special) continue;
    const OpDef* const op = &definition;
    const std::string doc = name == "matmul" ? "The matrix product. Batches broadcast."
                                             : fmt::format("For each element: {}.", op->summary);
    const auto define = [&]<class... Arguments>(const char* parameters, Arguments...) {
      module.def(
          name.c_str(),
          [op](Arguments... arguments) {
            return compute(*op, std::array{arguments.object...}, Form::kFunction);
          },
          nb::sig(fmt::format("def {}({}, /) -> Tensor", name,
                              fmt::format(fmt::runtime(parameters), "opchain._types.TensorLike"))
                      .c_str()),
          doc.c_str());
    };
    const TensorLike x;
    if (op->arity == 1) define("x: {0}", x);
    if (op->arity == 2) define("x1: {0}, x2: {0}", x, x);
    if (op->arity == 3) define("condition: {0}, x1: {0}, x2: {0}", x, x, x);
  }

  module.def("clip", clip_between, "x"_a, "min"_a = nb::none(), "max"_a = nb::none(),
             "Each element, brought within the bounds that are given.");
  define(module, "positive", +[](const Tensor& x) { return x; }, "x"_a, "The same values.");
  define(
      module, "conj", +[](const Tensor& x) { return x; }, "x"_a,
      "The same values, as all are real.");
  define(
      module, "imag", +[](const Tensor& x) { return zeros_like(x); }, "x"_a,
      "Zeros, as all values are real.");
  define(
      module, "reciprocal", +[](const Tensor& x) { return reciprocal(x); }, "x"_a,
      "For each element: 1 / x.");
}

}  // namespace opchain::python
