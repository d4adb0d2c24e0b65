// The sweep's expressions from C++, on dense float32. Dtypes and layouts matter only to the worker,
// so sweep.py alone varies those.
#include <fmt/core.h>
#include <opchain/opchain.h>

#include <limits>

#include "bench/measure.h"

namespace opchain::bench {
namespace {

using Expressions = std::map<std::string, std::function<Tensor()>>;

// The text of a call is that of sweep_cases.py.
#define OPCHAIN_CASE(call) {#call, [=] { return call; }}

Expressions pointwise_cases(const Tensor& a, const Tensor& b, const Tensor& mask) {
  return {
      OPCHAIN_CASE(a + b),         OPCHAIN_CASE(a * 3),
      OPCHAIN_CASE(a % 3),         OPCHAIN_CASE(divide(a, b)),
      OPCHAIN_CASE(pow(a, b)),     OPCHAIN_CASE(maximum(a, b)),
      OPCHAIN_CASE(less(a, b)),    OPCHAIN_CASE(atan2(a, b)),
      OPCHAIN_CASE(abs(a)),        OPCHAIN_CASE(floor(a)),
      OPCHAIN_CASE(sqrt(a)),       OPCHAIN_CASE(exp(a)),
      OPCHAIN_CASE(log(a)),        OPCHAIN_CASE(sin(a)),
      OPCHAIN_CASE(tanh(a)),       OPCHAIN_CASE(gelu(a)),
      OPCHAIN_CASE(isnan(a)),      OPCHAIN_CASE(copy(a)),
      OPCHAIN_CASE(clip(a, 1, 3)), OPCHAIN_CASE(where(mask, a, b)),
  };
}

Expressions structural_cases(const TensorMap& given) {
  const Tensor &a = given.at("a"), &b = given.at("b"), &rising = given.at("rising");
  Expressions all = {
      OPCHAIN_CASE(sum(a)),
      OPCHAIN_CASE(max(a)),
      OPCHAIN_CASE(argmax(a)),
      OPCHAIN_CASE(var(a)),
      OPCHAIN_CASE(layer_norm(a)),
      OPCHAIN_CASE(rms_norm(a)),
      OPCHAIN_CASE(tril(a)),
      OPCHAIN_CASE(vecdot(a, b)),
      OPCHAIN_CASE(searchsorted(rising, a)),
      OPCHAIN_CASE(unique_values(a)),
      {"a @ a[0]", [=] { return matmul(a, a[0]); }},
      {"nonzero(mask)[0]", [=] { return nonzero(given.at("mask"))[0]; }},
      {"add_at(a, rows, b)", [=] { return scatter_add(a, {given.at("rows")}, b); }},
  };
  for (const int axis : {0, 1}) {
    const auto add = [&](std::string_view call, const auto& evaluate) {
      all[fmt::format("{}, axis={})", call, axis)] = evaluate;
    };
    add("sum(a", [=] { return sum(a, axis); });
    add("argmin(a", [=] { return argmin(a, axis); });
    add("softmax(a", [=] { return softmax(a, axis); });
    add("cumulative_sum(a", [=] { return cumulative_sum(a, axis); });
    add("sort(a", [=] { return sort(a, axis); });
    add("concat([a, b]", [=] { return concat({a, b}, axis); });
    const std::string along = axis == 0 ? "rows" : "columns";
    add("take(a, " + along, [=] { return take(a, given.at(along), axis); });
  }
  return all;
}

// As in sweep.py.
double microseconds(const Cluster& cluster, const std::function<Tensor()>& evaluate) {
  double best = std::numeric_limits<double>::infinity();
  for (int burst = 0, count = 1; burst < 8; ++burst) {
    const double time = seconds([&] {
      for (int n = 0; n < count; ++n) evaluate();
      cluster.sync();
    });
    best = std::min(best, time / count);
    count = std::min(static_cast<int>(0.01 / best) + 1, 20 * count);
  }
  return best * 1e6;
}

}  // namespace

Samples sweep(const std::string& folder) {
  const Cluster cluster = launch(1);
  Samples samples;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    const TensorMap given = load_tensors(file.path(), cluster.devices()[0]);
    Expressions all = structural_cases(given);
    all.merge(pointwise_cases(given.at("a"), given.at("b"), given.at("mask")));
    for (const auto& [text, evaluate] : all) {
      const std::string name = fmt::format("{} float32 {}", text, file.path().stem().string());
      samples["C++: " + name] = {microseconds(cluster, evaluate)};
      samples["C++ total: " + name] = {sum(evaluate(), {}, false, DType::kFloat64).item<double>()};
    }
  }
  return samples;
}

}  // namespace opchain::bench
