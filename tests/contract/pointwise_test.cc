#include <map>
#include <set>

#include "tests/contract/rig.h"

namespace opchain::testing {
namespace {

using enum DType;
__extension__ using Wide = __int128;

// Nothing where the op fails.
std::optional<Number> integer_reference(std::string_view op, const Numbers& x, DType dtype) {
  const auto a = static_cast<Wide>(x.front());
  const auto b = static_cast<Wide>(x.back());
  const auto wrap = [&](Wide value) {
    return cast(static_cast<std::uint64_t>(value), Kind::kInteger, dtype);
  };
  if (op == "add") return wrap(a + b);
  if (op == "subtract") return wrap(a - b);
  if (op == "multiply" || op == "square")
    return wrap(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
  if (op == "negative") return wrap(-a);
  if (op == "abs") return wrap(a < 0 ? -a : a);
  if (op == "sign") return (a > 0) - (a < 0);
  if (op == "ceil" || op == "floor" || op == "round" || op == "trunc") return a;
  if (op == "bitwise_and") return wrap(a & b);
  if (op == "bitwise_or") return wrap(a | b);
  if (op == "bitwise_xor") return wrap(a ^ b);
  if (op == "bitwise_invert") return dtype == kBool ? a == 0 : wrap(~a);
  const auto count = static_cast<int>(b < 0 || b > 64 ? 64 : b);
  if (op == "bitwise_left_shift") return wrap(a << count);
  if (op == "bitwise_right_shift") return wrap(a >> count);
  if (op == "pow") {
    std::uint64_t power = 1;
    for (int bit = 63; bit >= 0; --bit)
      power *= power * ((b >> bit & 1) != 0 ? static_cast<std::uint64_t>(a) : 1);
    return b < 0 ? std::nullopt : std::optional(wrap(power));
  }
  if (b == 0) return std::nullopt;
  const Wide rest = ((a % b) + b) % b;
  return wrap(op == "remainder" ? rest : (a - rest) / b);
}

// Those that aren't correctly rounded.
#define UNARY(name) {#name, [](Number a, Number) { return std::name(a); }}
const std::map<std::string_view, Number (*)(Number, Number)> kFunctions = {
    UNARY(exp),
    UNARY(expm1),
    UNARY(log),
    UNARY(log1p),
    UNARY(log2),
    UNARY(log10),
    UNARY(sin),
    UNARY(cos),
    UNARY(tan),
    UNARY(asin),
    UNARY(acos),
    UNARY(atan),
    UNARY(sinh),
    UNARY(cosh),
    UNARY(tanh),
    UNARY(asinh),
    UNARY(acosh),
    UNARY(atanh),
    UNARY(erf),
    {"atan2", atan2l},
    {"hypot", hypotl},
    {"rsqrt", [](Number a, Number) { return 1 / std::sqrt(a); }},
    {"sigmoid", [](Number a, Number) { return 1 / (1 + std::exp(-a)); }},
};

// These are formulas of the others, or of bits. tests/python has their references.
const std::set<std::string_view> kCheckedElsewhere = {
    "silu", "gelu", "gelu_tanh", "logaddexp", "nextafter", "threefry", "bounded"};

template <class T>
T real_reference(std::string_view op, T a, T b) {
  if (op == "add") return a + b;
  if (op == "subtract") return a - b;
  if (op == "multiply" || op == "square") return a * b;
  if (op == "divide" || (op == "floor_divide" && b == 0)) return a / b;
  if (op == "negative") return -a;
  if (op == "abs") return std::abs(a);
  if (op == "sqrt") return std::sqrt(a);
  if (op == "sign") return std::isnan(a) ? a : T((a > 0) - (a < 0));
  if (op == "ceil") return std::ceil(a);
  if (op == "floor") return std::floor(a);
  if (op == "round") return std::nearbyint(a);
  if (op == "trunc") return std::trunc(a);
  if (op == "copysign") return std::copysign(a, b);
  if (op == "pow") return std::pow(a, b);
  if (const auto found = kFunctions.find(op); found != kFunctions.end()) return found->second(a, b);
  const T rest = std::fmod(a, b);
  const bool wraps = rest != 0 && (rest < 0) != (b < 0);
  if (op == "remainder") return wraps ? rest + b : std::copysign(rest, b);
  const T whole = ((a - rest) / b) - T(wraps);
  return std::copysign(std::floor(whole) + T(whole - std::floor(whole) > 0.5), a / b);
}

Number larger(Number a, Number b) { return std::isnan(a) || a > b ? a : b; }
Number smaller(Number a, Number b) { return std::isnan(a) || a < b ? a : b; }

// `x` is promoted already.
std::optional<Number> reference(std::string_view op, const Numbers& x, DType compute) {
  const Number a = x.front();
  const Number b = x.back();
  if (op == "astype" || op == "copy") return a;
  if (op == "where") return a != 0 ? x[1] : b;
  if (op == "maximum") return larger(a, b);
  if (op == "minimum") return smaller(a, b);
  if (op == "clip") return smaller(larger(a, x[1]), b);
  if (op == "equal") return a == b;
  if (op == "not_equal") return a != b;
  if (op == "less") return a < b;
  if (op == "less_equal") return a <= b;
  if (op == "greater") return a > b;
  if (op == "greater_equal") return a >= b;
  if (op == "logical_and") return a != 0 && b != 0;
  if (op == "logical_or") return a != 0 || b != 0;
  if (op == "logical_xor") return (a != 0) != (b != 0);
  if (op == "logical_not") return a == 0;
  if (op == "relu") return larger(a, 0);
  if (op == "isfinite") return std::isfinite(a);
  if (op == "isinf") return std::isinf(a);
  if (op == "isnan") return std::isnan(a);
  if (op == "signbit") return std::signbit(a);
  if (kind_of(compute) != Kind::kReal) return integer_reference(op, x, compute);
  return compute == kFloat64 ? real_reference<double>(op, a, b) : real_reference<float>(op, a, b);
}

bool close(Number got, Number wanted, DType dtype) {
  const std::map<DType, Number> tolerance = {
      {kFloat16, 1e-3}, {kBFloat16, 8e-3}, {kFloat32, 6e-7}, {kFloat64, 1e-15}};
  return same(got, wanted) ||
         std::abs(got - wanted) <= tolerance.at(dtype) * std::max(std::abs(wanted), 1e-4L);
}

Scalar to_scalar(Number value, Kind kind) {
  if (kind == Kind::kBool) return value != 0;
  if (kind == Kind::kReal) return value;
  return value < 0 ? Scalar(static_cast<std::int64_t>(value))
                   : Scalar(static_cast<std::uint64_t>(value));
}

// A scalar operand is held as an array of one element too.
void check_call(Rig& rig, const OpDef& op, const std::vector<Array>& operands,
                const std::vector<const Array*>& inputs, const Attributes& attributes) {
  const std::vector<const TensorSpec*> specs(inputs.begin(), inputs.end());
  Inferred inferred;
  if (!infer(op, attributes, specs, inferred).ok()) return;
  INFO(describe_call(op.name, attributes, specs) << " -> " << to_string(inferred.output));
  const Result<Array> result = rig.attempt(op.name, inputs, attributes);
  const Numbers got = result.ok() ? result->numbers() : Numbers();

  std::vector<Numbers> values;
  for (const Array& operand : operands) {
    const Kind kind = kind_of(operand.dtype);
    const bool exact = op.typing == Typing::kCompare && kind_of(inferred.compute) != Kind::kReal;
    const DType to = op.name == "where" && values.empty() ? kBool : inferred.compute;
    for (Number& value : values.emplace_back(operand.numbers()))
      value = exact ? value : cast(value, kind, to);
  }
  const bool approximate = kFunctions.contains(op.name) ||
                           (op.name == "pow" && kind_of(inferred.compute) == Kind::kReal);
  for (std::int64_t i = 0; i < inferred.output.size(); ++i) {
    const Dims index = unravel(i, inferred.output.shape);
    Numbers x;
    for (const Array& operand : operands)
      x.push_back(values[x.size()][ravel(index, operand.shape)]);
    const std::optional<Number> exact = reference(op.name, x, inferred.compute);
    if (!exact) {
      REQUIRE((!result.ok() && result.status().code() == ErrorCode::kFailed));
      return;
    }
    if (!result.ok()) continue;
    const Number wanted = cast(*exact, kind_of(inferred.compute), inferred.output.dtype);
    if (!(approximate ? close(got[i], wanted, inferred.compute) : same(got[i], wanted))) {
      FAIL("at " << i << ", " << Catch::Detail::stringify(x) << " gave " << got[i] << ", not "
                 << wanted);
    }
  }
  REQUIRE(result.ok());
}

void check_random_call(Rig& rig, const OpDef& op, DType main, Random& random) {
  const Dims shape = random.shape(random.between(0, 4), 600);
  const bool avoid_zero = random.between(0, 3) > 0;
  Attributes attributes{.dtype = random.pick(all_dtypes())};
  std::vector<Array> operands;
  operands.reserve(op.arity);
  std::vector<const Array*> inputs;
  for (int i = 0; i < op.arity; ++i) {
    const DType dtype = i == 0 || random.between(0, 1) == 0 ? main : random.pick(all_dtypes());
    const bool scalar = op.arity > 1 && random.between(0, 4) == 0;
    Dims own(scalar ? shape.end() : shape.begin(), shape.end());
    if (!own.empty() && random.between(0, 3) == 0) own.erase(own.begin());
    for (std::int64_t& extent : own) extent = random.between(0, 6) == 0 ? 1 : extent;
    operands.push_back(random.strided({dtype, own}, [&] {
      const Number value = random.any_value(dtype);
      return value == 0 && i == 1 && avoid_zero && dtype != kBool ? 1 : value;
    }));
    inputs.push_back(scalar ? nullptr : &operands.back());
    if (scalar)
      attributes.scalars.push_back(to_scalar(operands.back().numbers()[0], kind_of(dtype)));
  }
  check_call(rig, op, operands, inputs, attributes);
}

TEST_CASE("pointwise ops match a scalar reference over dtypes, shapes, strides and scalars") {
  ON_EACH_DEVICE(rig);
  Random random(device_name.size() + Catch::rngSeed());
  for (const OpDef& op : all_ops()) {
    if (op.kind != OpKind::kPointwise || kCheckedElsewhere.contains(op.name)) continue;
    for (const DType dtype : all_dtypes()) {
      // An integer only becomes a float on its way into one of these.
      const bool redundant = op.typing == Typing::kFloating && kind_of(dtype) != Kind::kReal;
      if (!redundant || dtype == kInt32) check_random_call(rig, op, dtype, random);
    }
  }
}

TEST_CASE("astype converts between every two dtypes") {
  Rig rig(make_device(device_names()[0]));
  Random random(2);
  for (const DType from : all_dtypes()) {
    Numbers values(515);
    for (Number& value : values) value = random.any_value(from);
    const Array x = array(from, values);
    for (const DType to : all_dtypes())
      check_call(rig, *find_op("astype"), {x}, {&x}, {.dtype = to});
  }
}

TEST_CASE("large pointwise ops cover every tile of any layout") {
  ON_EACH_DEVICE(rig);
  Random random(3);
  for (const Dims& shape : std::vector<Dims>{{300'001}, {2, 140'001}, {70'001, 3}, {3, 301, 290}}) {
    const auto value = [&] { return random.between(-999, 999); };
    const Array a = random.strided({kInt32, shape}, value);
    const Array b =
        view("permute_dims", random.strided({kInt32, Dims(shape.rbegin(), shape.rend())}, value),
             {.axes = shape.size() == 1   ? Dims{0}
                      : shape.size() == 2 ? Dims{1, 0}
                                          : Dims{2, 1, 0}});
    Numbers wanted = a.numbers();
    std::ranges::transform(wanted, b.numbers(), wanted.begin(), std::minus{});
    CHECK(same(rig.run("subtract", {&a, &b}).numbers(), wanted));
  }
}

TEST_CASE("a NaN in any position and operand comes through maximum, minimum and clip") {
  ON_EACH_DEVICE(rig);
  for (const std::size_t length : {1, 17, 1025}) {
    const Array ones = array(kFloat32, Numbers(length, 1));
    for (std::size_t at = 0; at < length; at += at < 17 || at > 1000 ? 1 : 123) {
      Numbers values(length, 1);
      values[at] = kNaN;
      const Array x = array(kFloat32, values);
      for (const char* op : {"maximum", "minimum", "clip"}) {
        for (std::size_t operand = 0; operand < find_op(op)->arity; ++operand) {
          std::vector inputs(find_op(op)->arity, &ones);
          inputs[operand] = &x;
          REQUIRE(same(rig.run(op, inputs).numbers(), values));
        }
      }
    }
  }
}

TEST_CASE("each op rounds once, to its own dtype") {
  ON_EACH_DEVICE(rig);
  const auto to = [&](DType dtype, const Array& x) {
    return rig.run("astype", {&x}, {.dtype = dtype}).numbers();
  };
  CHECK(to(kBFloat16, array(kFloat32, {1.00390625})) == Numbers{1});
  // By way of float32 these would be ties, and round down.
  CHECK(to(kBFloat16, array(kFloat64, {1 + 0x1p-8 + 0x1p-40})) == Numbers{1 + 0x1p-7});
  CHECK(to(kFloat16, array(kFloat64, {1 + 0x1p-11 + 0x1p-40})) == Numbers{1 + 0x1p-10});

  const Array large = array(kBFloat16, {256});
  const Array sum = rig.run("add", {&large, nullptr}, {.scalars = {1}});
  CHECK(rig.run("subtract", {&sum, &large}).numbers() == Numbers{0});
}

TEST_CASE("floats saturate when they become integers") {
  ON_EACH_DEVICE(rig);
  const Array x = array(kFloat32, {kNaN, kInfinity, -kInfinity, 300, -300, -1.9, 1.9});
  CHECK(rig.run("astype", {&x}, {.dtype = kInt8}).numbers() ==
        Numbers{0, 127, -128, 127, -128, -1, 1});
  CHECK(rig.run("astype", {&x}, {.dtype = kUInt64}).numbers() ==
        Numbers{0, 0x1p64L - 1, 0, 300, 0, 0, 1});
}

TEST_CASE("integer division rounds down, wraps, and fails on zero") {
  ON_EACH_DEVICE(rig);
  for (const DType dtype : {kInt8, kInt32, kInt64}) {
    const Number min = cast(-kInfinity, Kind::kReal, dtype);
    const Array a = array(dtype, {min, -7, 7});
    const Array b = array(dtype, {-1, 2, -2});
    CHECK(rig.run("floor_divide", {&a, &b}).numbers() == Numbers{min, -4, -4});
    CHECK(rig.run("remainder", {&a, &b}).numbers() == Numbers{0, 1, -1});
    const Status status = rig.attempt("floor_divide", {&a, nullptr}, {.scalars = {0}}).status();
    REQUIRE(!status.ok());
    CHECK(status.message() == "integer division by zero");
  }
}

TEST_CASE("integers compare exactly") {
  ON_EACH_DEVICE(rig);
  const Array a = array(kInt64, {-1, 0x1p63L - 1, 5});
  const Array b = array(kUInt64, {0x1p64L - 1, 0x1p63L, 5});
  CHECK(rig.run("less", {&a, &b}).numbers() == Numbers{1, 1, 0});
  CHECK(rig.run("equal", {&b, &a}).numbers() == Numbers{0, 0, 1});
  CHECK(rig.run("greater", {&b, nullptr}, {.scalars = {-1}}).numbers() == Numbers{1, 1, 1});
  const Array bytes = array(kUInt8, {0, 44});
  CHECK(rig.run("equal", {nullptr, &bytes}, {.scalars = {300}}).numbers() == Numbers{0, 0});
}

}  // namespace
}  // namespace opchain::testing
