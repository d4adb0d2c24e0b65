#include "client/python/src/subscript.h"

#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <numeric>

#include "client/python/src/call.h"
#include "client/src/graph/numbers.h"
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
  // Integers, or a mask.
  struct IndexArray {
    bool is_mask() const { return tensor.dtype() == DType::kBool; }

    Tensor tensor;
    // For one that was in this process. For a mask, both are its count.
    std::optional<std::int64_t> least = {};
    std::optional<std::int64_t> most = {};
  };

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

  // For a key whose arrays, if any, are traced numbers. NumPy then gives a scalar, and no view.
  bool picks_one_element(std::size_t rank) const {
    const auto positions = std::ranges::count_if(
        basic, [](const IndexEntry& entry) { return std::holds_alternative<std::int64_t>(entry); });
    return basic.size() == rank && positions + arrays.size() == rank;
  }

  bool is_advanced() const { return !arrays.empty(); }
  // With plain numbers in place of the traced ones, the key would be basic.
  bool has_only_numbers() const {
    return std::ranges::all_of(arrays, [](const IndexArray& array) {
      return detail::is_number(array.tensor) && !array.is_mask();
    });
  }
  bool is_one_mask() const { return arrays.size() == 1 && arrays[0].is_mask(); }

  // The view's axes with the indexed ones first, as the gather wants them unless they are adjacent.
  Shape order(std::size_t rank) const {
    Shape all(rank);
    std::ranges::iota(all, 0);
    std::ranges::stable_partition(all,
                                  [&](auto axis) { return std::ranges::contains(axes, axis); });
    return all;
  }
  std::int64_t first_axis() const { return adjacent ? axes[0] : 0; }

  std::vector<Tensor> indices() const {
    std::vector<Tensor> all;
    for (const IndexArray& array : arrays) {
      if (array.is_mask()) {
        all.append_range(detail::nonzero(array.tensor, array.most));
      } else {
        all.push_back(array.tensor);
      }
    }
    return all;
  }

  Index basic;
  // A mask here has at least one dimension.
  std::vector<IndexArray> arrays;
  // Those of the view that the arrays index.
  Shape axes;
  bool adjacent = true;
  // Whether the view differs from the tensor.
  bool narrows = false;

 private:
  struct Entry {
    std::size_t axes() const {
      if (array) return array->is_mask() ? array->tensor.ndim() : 1;
      return std::holds_alternative<std::int64_t>(basic) || std::holds_alternative<Slice>(basic);
    }

    IndexEntry basic;
    std::optional<IndexArray> array = {};
  };

  static Entry parse(Call& call, nb::handle item) {
    if (const std::optional<IndexEntry> entry = basic_entry(item)) return {*entry};
    if (Array* const array = Array::of(item)) {
      Tensor tensor = array->read();
      if (kind_of(tensor.dtype()) != Kind::kReal) return {{}, IndexArray{std::move(tensor)}};
      throw bad_index(
          fmt::format("an index is integers or bools, not {}", to_string(tensor.dtype())));
    }
    const auto [array, least, most] = nb::cast<std::tuple<nb::object, std::int64_t, std::int64_t>>(
        from_package("_indexing", "examine")(item));
    return {{}, IndexArray{call.tensor(array), least, most}};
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
        add_array(*entry.array, shape, axis, entry.axes(), view_axis);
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

  void add_array(IndexArray array, const Dims& shape, std::size_t axis, std::size_t count,
                 std::int64_t& view_axis) {
    const auto extents = std::span(shape).subspan(axis, count);
    const Dims& own = spec_of(array.tensor).shape;
    if (array.is_mask() && !std::ranges::equal(own, extents)) {
      throw bad_index(fmt::format("a mask of shape {} can't index axes of shape {}", to_string(own),
                                  to_string(extents)));
    }
    if (!array.is_mask() && array.least &&
        (array.least < -extents[0] || array.most >= extents[0])) {
      throw bad_index(fmt::format("index {} is out of range for axis {} of size {}",
                                  *(array.most >= extents[0] ? array.most : array.least), axis,
                                  extents[0]));
    }
    // A mask of no dimensions selects from a new axis.
    if (extents.empty()) {
      basic.emplace_back(kNewAxis);
      array.tensor = expand_dims(array.tensor);
      narrows = true;
      axes.push_back(view_axis++);
    }
    for (std::size_t n = 0; n < extents.size(); ++n) {
      basic.emplace_back(Slice{});
      axes.push_back(view_axis++);
    }
    arrays.push_back(std::move(array));
  }
};

Tensor gathered(const Tensor& x, const Subscript& subscript) {
  Tensor view = subscript.narrows ? x[subscript.basic] : x;
  if (subscript.is_one_mask() && subscript.axes.size() == view.ndim()) {
    return take(detail::flattened(view),
                detail::positions(subscript.arrays[0].tensor, subscript.arrays[0].most));
  }
  if (!subscript.adjacent) view = permute_dims(view, subscript.order(view.ndim()));
  return gather(view, subscript.indices(), subscript.first_axis());
}

// Values that don't vary along a mask need no positions, and the op can be fused.
bool fill_by_mask(Array& view, const Subscript& subscript, Tensor& values) {
  const Dims whole = view.spec().shape;
  const std::size_t after = whole.size() - subscript.axes.back() - 1;
  values = without_leading_ones(std::move(values), after);
  if (values.ndim() > after) return false;
  if (values.ndim() > 0) values = broadcast_to(values, {whole.end() - after, whole.end()});
  Tensor mask = subscript.arrays[0].tensor;
  if (after > 0) {
    Shape shape = mask.shape();
    shape.resize(shape.size() + after, 1);
    mask = reshape(mask, shape);
  }
  view.modify([&](Tensor&& old) { return where(mask, values, std::move(old)); });
  return true;
}

// `view` is what the basic index gives.
void set_by_arrays(nb::object view, const Subscript& subscript, Tensor values) {
  if (subscript.is_one_mask() && subscript.adjacent &&
      fill_by_mask(*Array::of(view), subscript, values))
    return;
  const std::size_t rank = Array::of(view)->spec().shape.size();
  std::size_t index_rank = 0;
  for (const auto& array : subscript.arrays) {
    index_rank = std::max(index_rank, array.is_mask() ? 1 : array.tensor.ndim());
  }
  values = without_leading_ones(std::move(values), rank - subscript.axes.size() + index_rank);
  if (!subscript.adjacent) {
    view = Array::view(view, "permute_dims", {.axes = detail::dims(subscript.order(rank))}).object;
  }
  Array::of(view)->scatter(subscript.indices(), values, subscript.first_axis());
}

// Python's own numbers go straight to the dtype, which refuses what it can't hold.
Tensor values_for(Call& call, nb::handle source, DType dtype) {
  PyObject* const object = source.ptr();
  if (PyList_Check(object) || PyTuple_Check(object) || PyRange_Check(object) ||
      (PyFloat_CheckExact(object) && kind_of(dtype) == Kind::kInteger)) {
    return call.tensor(
        from_package("_creation", "asarray")(source, dtype, nb::arg("device") = call.device()));
  }
  return detail::as_tensor(call.value(source), dtype, call.device());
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
    TensorObject result = call.result(gathered(array.read(), subscript));
    if (subscript.has_only_numbers() && !subscript.picks_one_element(shape.size())) {
      Array::of(result.object)
          ->follow(
              self, [&array, subscript] { return gathered(array.read(), subscript); },
              [self, key = nb::borrow(key), own = result.object.ptr()] {
                set_item(self, key, {own});
              });
    }
    return result;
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
  Tensor given = values_for(call, values.object, spec.dtype);
  if (!subscript.is_advanced()) {
    return array.assign(subscript.basic, values.object, std::move(given));
  }
  given = array.apart(values.object, std::move(given));
  set_by_arrays(subscript.narrows ? Array::view(self, "index", {.index = subscript.basic}).object
                                  : nb::borrow(self),
                subscript, std::move(given));
}

}  // namespace opchain::python
