// The functions that reduce, sort or multiply, those for models, and random numbers.
#include <nanobind/stl/pair.h>

#include "client/python/src/function.h"
#include "client/python/src/module.h"
#include "client/src/ops/compose.h"
#include "core/text.h"

namespace opchain::python {
namespace {

using namespace nb::literals;
using std::int64_t;
using std::optional;
using Tensors = std::vector<Tensor>;

void bind_statistics(nb::module_& module) {
  const auto axis = "axis"_a = nb::none();
  const auto keepdims = "keepdims"_a = false;
  const auto dtype = "dtype"_a = nb::none();
  const auto reduction = [&](const char* name, auto function, const char* doc) {
    define(module, name, function, "x"_a, axis, nb::kw_only(), keepdims, doc);
  };
  reduction("mean", mean, "The mean over some axes, or all.");
  reduction("min", min, "The least element, or NaN, over some axes or all.");
  reduction("max", max, "The greatest element, or NaN, over some axes or all.");
  reduction("all", all, "Whether every element is nonzero, over some axes or all.");
  reduction("any", any, "Whether some element is nonzero, over some axes or all.");
  reduction("count_nonzero", count_nonzero,
            "How many elements are nonzero, over some axes or all.");
  reduction("logsumexp", logsumexp, "log(sum(exp(x))) over some axes or all, without overflow.");
  reduction("argmin", argmin, "The first position of the least element, along an axis or in all.");
  reduction("argmax", argmax,
            "The first position of the greatest element, along an axis or in all.");

  define(module, "sum", sum, "x"_a, axis, nb::kw_only(), keepdims, dtype,
         "The sum over some axes, or all.");
  define(module, "prod", prod, "x"_a, axis, nb::kw_only(), keepdims, dtype,
         "The product over some axes, or all.");
  define(module, "var", var, "x"_a, axis, nb::kw_only(), keepdims, "correction"_a = 0.0,
         "The variance, whose divisor is the number of elements less `correction`.");
  define(module, "std", stddev, "x"_a, axis, nb::kw_only(), keepdims, "correction"_a = 0.0,
         "The square root of var().");
  define(module, "cumulative_sum", cumulative_sum, "x"_a, axis, nb::kw_only(), dtype,
         "include_initial"_a = false, "The running sum along an axis.");
  define(module, "cumulative_prod", cumulative_prod, "x"_a, axis, nb::kw_only(), dtype,
         "include_initial"_a = false, "The running product along an axis.");
  define(
      module, "diff",
      +[](const Tensor& x, int64_t n, int64_t axis, const optional<Tensor>& before,
          const optional<Tensor>& after) {
        if (n == 0 || (!before && !after)) return diff(x, axis, n);
        // As in NumPy, one number stands for a whole layer.
        const auto layer = [&](const Tensor& edge) {
          if (edge.ndim() > 0) return edge;
          Shape shape = x.shape();
          shape[detail::checked_axis("diff", x, axis)] = 1;
          return broadcast_to(edge, shape);
        };
        Tensors parts{x};
        if (before) parts.insert(parts.begin(), layer(*before));
        if (after) parts.push_back(layer(*after));
        return diff(concat(parts, axis), axis, n);
      },
      "x"_a, "n"_a = 1, "axis"_a = -1, nb::kw_only(), "prepend"_a = nb::none(),
      "append"_a = nb::none(), "The differences between neighbours along an axis, taken n times.");
}

void bind_sorting(nb::module_& module) {
  define(
      module, "sort",
      +[](const Tensor& x, int64_t axis, bool descending, bool /*stable*/) {
        return sort(x, axis, descending);
      },
      "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false, "stable"_a = true,
      "The elements in order along an axis. NaN counts as the greatest.");
  define(
      module, "argsort",
      +[](const Tensor& x, int64_t axis, bool descending, bool /*stable*/) {
        return argsort(x, axis, descending);
      },
      "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false, "stable"_a = true,
      "The indices that sort x along an axis. Equal elements always keep their order.");
  define(
      module, "searchsorted",
      +[](const Tensor& sorted, const Tensor& values, const std::string& side,
          const optional<Tensor>& sorter) {
        if (side != "left" && side != "right") {
          throw invalid("searchsorted: the side is \"left\" or \"right\", not {}", quote(side))
              .error();
        }
        if (sorter && sorter->shape() != sorted.shape()) {
          detail::check("searchsorted", sorted,
                        invalid("the sorter has shape {}", to_string(sorter->shape())));
        }
        return searchsorted(sorter ? take(sorted, *sorter) : sorted, values, side == "right");
      },
      "x1"_a, "x2"_a, nb::kw_only(), "side"_a = "left", "sorter"_a = nb::none(),
      "Where each of x2 would go in the rising vector x1.");
  define(module, "unique_values", unique_values, "x"_a,
         "The distinct elements, sorted. Each NaN is distinct.");
  define(
      module, "_best",
      +[](const Tensor& x, int64_t k, int64_t axis, bool largest) {
        const TopK best = top_k(x, k, axis, largest);
        return Tensors{best.values, best.indices};
      },
      "x"_a, "k"_a, "axis"_a, "largest"_a);
  define(
      module, "_distinct",
      +[](const Tensor& x, bool inverse, bool counts) {
        const Unique all = (inverse && counts ? unique_all
                            : inverse         ? unique_inverse
                                              : unique_counts)(x);
        Tensors fields{all.values, all.indices, all.inverse_indices, all.counts};
        std::erase_if(fields, [](const Tensor& field) { return !field; });
        return fields;
      },
      "x"_a, "inverse"_a, "counts"_a);
}

void bind_products(nb::module_& module) {
  define(module, "vecdot", vecdot, "x1"_a, "x2"_a, nb::kw_only(), "axis"_a = -1,
         "Dot products along an axis. The others broadcast.");
  const char* const doc =
      "Sums products over the last axes of x1 and the first of x2, or over the given pairs.";
  define(
      module, "tensordot",
      +[](const Tensor& a, const Tensor& b, int64_t count) { return tensordot(a, b, count); },
      "x1"_a, "x2"_a, "axes"_a = 2, doc);
  define(
      module, "tensordot",
      +[](const Tensor& a, const Tensor& b, const std::pair<Integers, Integers>& axes) {
        return tensordot(a, b, axes.first.values, axes.second.values);
      },
      "x1"_a, "x2"_a, "axes"_a);
}

void bind_neural(nb::module_& module) {
  const auto axis = "axis"_a.none() = -1;
  define(module, "softmax", softmax, "x"_a, axis, "exp(x), scaled to sum to 1 along an axis.");
  define(module, "log_softmax", log_softmax, "x"_a, axis, "log(softmax(x)), without underflow.");
  define(
      module, "layer_norm",
      +[](const Tensor& x, const optional<Tensor>& weight, const optional<Tensor>& bias,
          double epsilon, const Axes& axes) {
        return layer_norm(x, weight.value_or(Tensor()), bias.value_or(Tensor()), epsilon, axes);
      },
      "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(), "eps"_a = 1e-5, axis,
      "(x - mean) / sqrt(variance + eps) * weight + bias.");
  define(
      module, "rms_norm",
      +[](const Tensor& x, const optional<Tensor>& weight, double epsilon, const Axes& axes) {
        return rms_norm(x, weight.value_or(Tensor()), epsilon, axes);
      },
      "x"_a, "weight"_a = nb::none(), nb::kw_only(), "eps"_a = 1e-5, axis,
      "x / sqrt(mean(x * x) + eps) * weight.");
  define(
      module, "attention",
      +[](const Tensor& q, const Tensor& k, const Tensor& v, const optional<Tensor>& mask,
          bool causal, optional<double> scale) {
        return attention(q, k, v, {mask.value_or(Tensor()), causal, scale});
      },
      "q"_a, "k"_a, "v"_a, nb::kw_only(), "mask"_a = nb::none(), "causal"_a = false,
      "scale"_a = nb::none(),
      "softmax(q @ k.mT * scale) @ v. A bool mask says which keys count, and any other is "
      "added. If causal, the last query sees every key, and each one before it one fewer.");
}

void bind_random(nb::module_& module) {
  const auto real = "dtype"_a = DType::kFloat64;
  define(module, "_random_key", random::key, "seed"_a, nb::kw_only(), "device"_a = nb::none(),
         "A key: a uint64 tensor of no dimensions.");
  define(module, "_random_split", random::split, "key"_a, "num"_a = 2, "A vector of new keys.");
  define(module, "_random_fold_in", random::fold_in, "key"_a, "data"_a,
         "A new key for each integer of `data`, such as a step's number.");
  define(module, "_random_bits", random::bits, "key"_a, "shape"_a = nb::tuple(), "Random uint64.");
  define(module, "_random_uniform", random::uniform, "key"_a, "shape"_a = nb::tuple(), real,
         "Floats in [0, 1).");
  define(module, "_random_normal", random::normal, "key"_a, "shape"_a = nb::tuple(), real,
         "Floats of mean 0 and variance 1.");
  define(module, "_random_integers", random::integers, "key"_a, "shape"_a, "low"_a, "high"_a,
         "dtype"_a = DType::kInt64, "Integers in [low, high).");
  define(module, "_random_permutation", random::permutation, "key"_a, "n"_a,
         "0 to n - 1, shuffled.");
}

}  // namespace

void bind_math(nb::module_& module) {
  bind_statistics(module);
  bind_sorting(module);
  bind_products(module);
  bind_neural(module);
  bind_random(module);
}

}  // namespace opchain::python
