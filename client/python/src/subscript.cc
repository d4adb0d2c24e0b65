#include "client/python/src/subscript.h"

#include <algorithm>
#include <numeric>

#include "client/python/src/call.h"
#include "client/src/ops/compose.h"
#include "core/ops/axes.h"

namespace opchain::python {
namespace {

using detail::spec_of;

Error bad_index(const std::string& message) {
  return invalid(Cause::kIndex, "{}", message).error();
}

nb::tuple items_of(nb::handle key) {
  return PyTuple_Check(key.ptr()) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
}

std::optional<IndexEntry> basic_entry(nb::handle item) {
  PyObject* const object = item.ptr();
  if (item.is_none()) return kNewAxis;
  if (object == Py_Ellipsis) return kEllipsis;
  if (PySlice_Check(object)) {
    Py_ssize_t start = 0, stop = 0, step = 0;
    if (PySlice_Unpack(object, &start, &stop, &step) != 0) throw nb::python_error();
    return Slice{start, stop, step};
  }
  if (PyBool_Check(object) || PyIndex_Check(object) == 0 || PySequence_Check(object) != 0) {
    return std::nullopt;
  }
  const Py_ssize_t position = PyNumber_AsSsize_t(object, nullptr);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return position;
}

// A key, as a basic index and then a gather from the view that that gives.
struct Subscript {
  Subscript(Call& call, nb::handle key, const Dims& shape) {
    std::vector<Entry> entries;
    for (const nb::handle item : items_of(key)) entries.push_back(parse(call, item));
    std::size_t consumed = 0;
    for (const Entry& entry : entries) consumed += entry.axes();
    if (consumed > shape.size()) {
      throw bad_index(
          fmt::format("{} indices are too many for shape {}", consumed, to_string(shape)));
    }
    lay_out(entries, shape, shape.size() - consumed);
  }

  // NumPy then gives a scalar, and no view.
  bool picks_one_element(std::size_t rank) const {
    return basic.size() == rank && std::ranges::all_of(basic, [](const IndexEntry& entry) {
             return std::holds_alternative<std::int64_t>(entry);
           });
  }

  bool is_advanced() const { return !arrays.empty(); }
  bool is_one_mask() const { return arrays.size() == 1 && arrays[0].dtype() == DType::kBool; }

  // The axes of the view, in the order in which the gather wants them.
  Shape moved_axes() const {
    Shape places(axes.size());
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  std::int64_t first_axis() const { return adjacent ? axes[0] : 0; }

  std::vector<Tensor> indices() const {
    std::vector<Tensor> all;
    for (const Tensor& array : arrays) {
      if (array.dtype() != DType::kBool) {
        all.push_back(array);
      } else {
        std::ranges::move(nonzero(array), std::back_inserter(all));
      }
    }
    return all;
  }

  Index basic;
  // Integers, or masks of at least one dimension.
  std::vector<Tensor> arrays;
  // Those of the view that the arrays index.
  Shape axes;
  bool adjacent = true;
  // Whether the view differs from the tensor.
  bool narrows = false;

 private:
  struct Entry {
    std::size_t axes() const {
      if (array) return array.dtype() == DType::kBool ? array.ndim() : 1;
      return std::holds_alternative<std::int64_t>(basic) || std::holds_alternative<Slice>(basic);
    }

    IndexEntry basic;
    Tensor array = {};
  };

  static Entry parse(Call& call, nb::handle item) {
    if (const std::optional<IndexEntry> entry = basic_entry(item)) return {*entry};
    PyObject* const object = item.ptr();
    if (PyUnicode_Check(object) || PyFloat_Check(object)) {
      throw bad_index(fmt::format("a {} can't be an index", nb::inst_name(item).c_str()));
    }
    Tensor array = call.tensor(item);
    if (kind_of(array.dtype()) != Kind::kReal) return {{}, std::move(array)};
    // An empty list has no integers to go by.
    if (PyList_Check(object) && array.size() == 0) return {{}, astype(array, DType::kInt64)};
    throw bad_index(
        fmt::format("an index must be integers or bool, not {}", to_string(array.dtype())));
  }

  void lay_out(const std::vector<Entry>& entries, const Dims& shape, std::size_t spare) {
    std::size_t axis = 0;
    std::int64_t view_axis = 0;
    // Beside an array, an integer counts as one.
    int runs = 0;
    bool in_run = false;
    for (const Entry& entry : entries) {
      const bool is_position = !entry.array && std::holds_alternative<std::int64_t>(entry.basic);
      runs += !std::exchange(in_run, entry.array || is_position) && in_run;
      if (entry.array) {
        add_array(entry.array, std::span(shape).subspan(axis, entry.axes()), view_axis);
      } else if (std::holds_alternative<Ellipsis>(entry.basic)) {
        basic.push_back(entry.basic);
        view_axis += static_cast<std::int64_t>(spare);
        axis += std::exchange(spare, 0);
      } else {
        basic.push_back(entry.basic);
        const auto* const slice = std::get_if<Slice>(&entry.basic);
        narrows |=
            slice == nullptr || slice->start != 0 || slice->step != 1 || slice->stop < shape[axis];
        view_axis += !is_position;
      }
      axis += entry.axes();
    }
    adjacent = runs <= 1;
  }

  void add_array(const Tensor& array, std::span<const std::int64_t> extents,
                 std::int64_t& view_axis) {
    if (array.dtype() == DType::kBool && !std::ranges::equal(spec_of(array).shape, extents)) {
      throw bad_index(fmt::format("a mask of shape {} can't index axes of shape {}",
                                  to_string(spec_of(array).shape), to_string(extents)));
    }
    // A mask of no dimensions selects from a new axis.
    if (extents.empty()) {
      basic.emplace_back(kNewAxis);
      narrows = true;
      axes.push_back(view_axis++);
    }
    for (std::size_t n = 0; n < extents.size(); ++n) {
      basic.emplace_back(Slice{});
      axes.push_back(view_axis++);
    }
    arrays.push_back(extents.empty() ? expand_dims(array) : array);
  }
};

Tensor gathered(const Tensor& x, const Subscript& subscript) {
  Tensor view = subscript.narrows ? x[subscript.basic] : x;
  if (subscript.is_one_mask() && subscript.axes.size() == view.ndim()) {
    return take(detail::flattened(view), detail::call("positions", {subscript.arrays[0]}));
  }
  if (!subscript.adjacent) view = moveaxis(view, subscript.axes, subscript.moved_axes());
  return gather(view, subscript.indices(), subscript.first_axis());
}

// `view` is what the basic index gives.
Tensor scattered(Tensor&& view, const Subscript& subscript, Tensor values) {
  const std::size_t rank = view.ndim();
  const std::size_t after = rank - subscript.axes.back() - 1;
  // Values that don't vary along a mask need no positions, and the op can be fused.
  if (subscript.is_one_mask() && subscript.adjacent) {
    values = without_leading_ones(std::move(values), after);
    if (values.ndim() <= after) {
      Shape shape = subscript.arrays[0].shape();
      shape.resize(shape.size() + after, 1);
      const Shape whole = view.shape();
      if (values.ndim() > 0) values = broadcast_to(values, {whole.end() - after, whole.end()});
      const Tensor mask = after == 0 ? subscript.arrays[0] : reshape(subscript.arrays[0], shape);
      return where(mask, values, std::move(view));
    }
  }

  std::size_t index_rank = 0;
  for (const Tensor& array : subscript.arrays) {
    index_rank = std::max(index_rank, array.dtype() == DType::kBool ? 1 : array.ndim());
  }
  values = without_leading_ones(std::move(values), rank - subscript.axes.size() + index_rank);
  if (subscript.adjacent) {
    return scatter(std::move(view), subscript.indices(), values, subscript.axes[0]);
  }
  const Shape places = subscript.moved_axes();
  return moveaxis(scatter(moveaxis(view, subscript.axes, places), subscript.indices(), values),
                  places, subscript.axes);
}

}  // namespace

Index basic_index(nb::handle key) {
  Index index;
  for (const nb::handle item : items_of(key)) {
    const std::optional<IndexEntry> entry = basic_entry(item);
    if (!entry) throw bad_index("this index can have only integers, slices, None and ...");
    index.push_back(*entry);
  }
  return index;
}

TensorObject get_item(nb::handle self, nb::handle key) {
  Call call;
  call.see(self);
  Array& array = *Array::of(self);
  const Dims shape = array.spec().shape;
  const Subscript subscript(call, key, shape);
  if (subscript.is_advanced()) {
    // NumPy lays out the arrays' axes outermost, wherever they go.
    if (subscript.first_axis() != 0) call.set_row_major(false);
    for (const nb::handle item : items_of(key)) call.see(item);
    return call.result(gathered(array.read(), subscript));
  }
  // The copy lets the tensor's next write be in place.
  if (subscript.picks_one_element(shape.size())) {
    return Array::make(copy(array.read()[subscript.basic]), true);
  }
  return Array::view(self, "index", {.index = subscript.basic});
}

void set_item(nb::handle self, nb::handle key, TensorLike values) {
  Call call;
  call.see(self);
  Array& array = *Array::of(self);
  const TensorSpec spec = array.spec();
  const Subscript subscript(call, key, spec.shape);
  Tensor given = detail::as_tensor(call.value(values.object), spec.dtype, array.device());
  if (!subscript.is_advanced())
    return array.assign(subscript.basic, values.object, std::move(given));

  const nb::object target = subscript.narrows
                                ? Array::view(self, "index", {.index = subscript.basic}).object
                                : nb::borrow(self);
  Array::of(target)->modify(
      [&](Tensor&& view) { return scattered(std::move(view), subscript, std::move(given)); });
}

}  // namespace opchain::python
