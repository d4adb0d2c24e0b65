// opchain.Group. Its functions are in composite.cc and _groups.py.
#include <algorithm>

#include "client/python/src/collective.h"
#include "client/python/src/module.h"

namespace opchain::python {
namespace {

using namespace nb::literals;
using detail::Tensors;

// A list or a tuple with an entry for each rank. entries() checks that, to name the fault.
using Parts = nb::typed<nb::sequence, nb::any>;
using TensorList = nb::typed<nb::list, Array>;
using AnyList = nb::typed<nb::list, nb::any>;

TensorList list_of(Tensors tensors) {
  TensorList objects;
  for (Tensor& tensor : tensors) objects.append(own(std::move(tensor)).object);
  return objects;
}

// Before an argument is read, which in a trace would be blamed for its device.
void refuse_in_trace() { detail::refuse_while_tracing("call a whole Group, only its own Rank"); }

// What isn't a Tensor yet goes to the first rank.
Tensor source_of(Call& call, const Group& group, nb::handle x) {
  refuse_in_trace();
  return tensor_on(call, group.devices()[0], x);
}

// A tuple, since another thread may change a list during a wait.
nb::tuple entries(std::string_view op, const Group& group, nb::handle parts) {
  refuse_in_trace();
  if (!PyList_Check(parts.ptr()) && !PyTuple_Check(parts.ptr())) {
    throw invalid(Cause::kDType, "{}: it needs a list with one entry for each rank, not a {}", op,
                  nb::inst_name(parts).c_str())
        .error();
  }
  nb::tuple all(parts);
  if (std::cmp_equal(all.size(), group.size())) return all;
  throw invalid("{}: a group of {} needs one entry for each rank, not {}", op, group.size(),
                all.size())
      .error();
}

Tensors tensors_of(Call& call, std::string_view op, const Group& group, nb::handle parts) {
  Tensors tensors;
  tensors.reserve(group.size());
  for (const nb::handle part : entries(op, group, parts)) {
    tensors.push_back(tensor_on(call, group.devices()[tensors.size()], part));
  }
  return tensors;
}

AnyList all_reduce(const Group& group, const Parts& parts, std::string_view op) {
  Call call;
  const Reduction reduction = reduction_of(op);
  const nb::tuple trees = entries("all_reduce", group, parts);
  if (std::all_of(trees.begin(), trees.end(), Array::of)) {
    const Tensors tensors = tensors_of(call, "all_reduce", group, trees);
    return nb::borrow<AnyList>(list_of(group.all_reduce(tensors, reduction)));
  }
  Objects leaves;
  const Tree tree(trees[0], Tree::Numbers::kLeavesWithBools, leaves);
  std::vector<Tensors> lists;
  for (const Device& device : group.devices()) {
    if (!lists.empty()) leaves = tree.match(trees[lists.size()], "all_reduce: each rank's entry");
    lists.push_back(tensors_on(call, device, leaves));
  }
  AnyList results;
  for (Tensors& list : group.all_reduce_lists(lists, reduction)) {
    results.append(filled(tree, std::move(list)));
  }
  return results;
}

TensorList shard(const Group& group, TensorLike x, std::int64_t axis) {
  Call call;
  if (Array::of(x.object) != nullptr)
    return list_of(group.shard(source_of(call, group, x.object), axis));
  const nb::object pieces = from_package("_groups", "pieces")(x.object, group.size(), axis);
  return list_of(tensors_of(call, "shard", group, pieces));
}

AnyList replicate(const Group& group, nb::handle x) {
  Call call;
  // In a tree a number stays one, so that it widens nothing.
  const bool is_number = PyFloat_Check(x.ptr()) || PyLong_Check(x.ptr());
  Objects leaves;
  const Tree tree(x, is_number ? Tree::Numbers::kLeavesWithBools : Tree::Numbers::kConstants,
                  leaves);
  std::vector<Tensors> lists(group.size());
  for (const nb::object& leaf : leaves) {
    auto list = lists.begin();
    for (Tensor& replica : group.replicate(source_of(call, group, leaf)))
      (list++)->push_back(std::move(replica));
  }
  AnyList results;
  for (Tensors& list : lists) results.append(filled(tree, std::move(list)));
  return results;
}

void create(Group* self, const std::vector<Device>& devices, std::optional<double> timeout,
            const std::string& engine) {
  if (timeout == 0) throw invalid("a group's timeout can't be 0 s; None is no limit").error();
  const Call call;
  new (self) Group(devices, {std::chrono::duration<double>(timeout.value_or(0)), engine});
}

void bind_members(nb::class_<Group>& group) {
  const auto function = [](nb::handle self, const nb::callable& f, nb::handle names) {
    return from_package("_groups", "GroupFunction")(self, f, names);
  };
  const auto decorator = [](nb::handle self, nb::handle names) {
    return nb::module_::import_("functools")
        .attr("partial")(from_package("_groups", "GroupFunction"), self, "static"_a = names);
  };
  group
      .def("__init__", create, "devices"_a, nb::kw_only(), "timeout"_a = nb::none(),
           "engine"_a = "auto",
           "Waits until every rank has reached every other. `timeout` is how many seconds each "
           "collective may take once its rank has begun it. `engine` is \"builtin\", \"nccl\", "
           "\"ucc\", or \"auto\" for NCCL where that can be had.")
      .def_prop_ro(
          "devices", [](const Group& self) { return self.devices(); }, "By rank.")
      .def("__len__", &Group::size)
      .def("__getitem__",
           [](const Group& self, int index) {
             return self[index < 0 && index >= -self.size() ? index + self.size() : index];
           })
      .def("__iter__",
           [](const Group& self) {
             nb::list ranks;
             for (int index = 0; index < self.size(); ++index) ranks.append(self[index]);
             return nb::typed<nb::iterator, Rank>(nb::iter(ranks));
           })
      .def("__repr__",
           [](const Group& self) {
             return fmt::format("<Group of {}>", nb::repr(nb::cast(self.devices())).c_str());
           })
      .def("function", function, "f"_a, nb::kw_only(), "static"_a = nb::tuple(),
           nb::sig("def function(self, f: collections.abc.Callable[..., _T], *, static: "
                   "collections.abc.Iterable[str] = ()) -> opchain._groups.GroupFunction[_T]"),
           "As opchain.function(), for `f(rank, ...)` on every rank. See GroupFunction.")
      .def("function", decorator, nb::kw_only(), "static"_a,
           nb::sig("def function(self, *, static: collections.abc.Iterable[str]) -> "
                   "collections.abc.Callable[[collections.abc.Callable[..., _T]], "
                   "opchain._groups.GroupFunction[_T]]"));
}

void bind_collectives(nb::class_<Group>& group) {
  const auto none = nb::none();
  group
      .def("all_reduce", all_reduce, "parts"_a, "op"_a = "sum",
           "Combines the parts, for every rank. They may be trees, which take one collective. `op` "
           "is \"sum\", \"prod\", \"min\", \"max\", \"mean\", \"and\", \"or\" or \"xor\".")
      .def(
          "reduce",
          [](const Group& self, const Parts& parts, int root, std::string_view op) {
            Call call;
            return own(
                self.reduce(tensors_of(call, "reduce", self, parts), root, reduction_of(op)));
          },
          "parts"_a, "root"_a = 0, "op"_a = "sum", "Combines the parts, for the root alone.")
      .def(
          "broadcast",
          [](const Group& self, TensorLike x) {
            Call call;
            return list_of(self.broadcast(source_of(call, self, x.object)));
          },
          "x"_a, "From the rank that has x to every rank.")
      .def(
          "all_gather",
          [](const Group& self, const Parts& parts, std::int64_t axis) {
            Call call;
            return list_of(self.all_gather(tensors_of(call, "all_gather", self, parts), axis));
          },
          "parts"_a, "axis"_a = 0, "Concatenates the parts, for every rank.")
      .def(
          "gather",
          [](const Group& self, const Parts& parts, int root, std::int64_t axis) {
            Call call;
            return own(self.gather(tensors_of(call, "gather", self, parts), root, axis));
          },
          "parts"_a, "root"_a = 0, "axis"_a = 0, "Concatenates the parts, for the root alone.")
      .def(
          "scatter",
          [](const Group& self, TensorLike x, std::int64_t axis, const Counts& counts) {
            Call call;
            return list_of(self.scatter(source_of(call, self, x.object), split_of(axis, counts)));
          },
          "x"_a, "axis"_a = 0, "counts"_a = none,
          "Splits x from the rank that has it: equally, or with counts[i] entries for rank i.")
      .def(
          "reduce_scatter",
          [](const Group& self, const Parts& parts, std::string_view op, std::int64_t axis,
             const Counts& counts) {
            Call call;
            return list_of(self.reduce_scatter(tensors_of(call, "reduce_scatter", self, parts),
                                               reduction_of(op), split_of(axis, counts)));
          },
          "parts"_a, "op"_a = "sum", "axis"_a = 0, "counts"_a = none,
          "Combines the parts, and splits the result as scatter() does.")
      .def(
          "all_to_all",
          [](const Group& self, const Parts& parts, const CountTable& counts) {
            Call call;
            return list_of(self.all_to_all(tensors_of(call, "all_to_all", self, parts),
                                           counts.value_or(std::vector<Shape>())));
          },
          "parts"_a, "counts"_a = none,
          "Rank i sends rank j counts[i][j] rows, or an equal share. Each concatenates its own.")
      .def(
          "barrier",
          [](const Group& self) {
            const Call call;
            self.barrier();
          },
          "Holds every rank's later ops until all have got this far. The caller doesn't wait.")
      .def("shard", shard, "x"_a, "axis"_a = 0,
           "Splits x from any device, or from this process. If the axis doesn't divide, the first "
           "ranks get one entry more. gather() undoes it.")
      .def("replicate", replicate, "x"_a,
           "A copy for each rank of a tensor, an array or a tree of them, from anywhere.");
}

}  // namespace

void bind_group(nb::module_& module) {
  nb::class_<Group> group(
      module, "Group", nb::is_final(), nb::is_weak_referenceable(),
      "Devices that make collectives together, and the sequence of their Ranks. `parts` is a list "
      "with one entry for each rank, on that rank's device, and so is a list that is returned. An "
      "array or a number among them is uploaded there. Calls return at once.");
  bind_members(group);
  bind_collectives(group);
}

}  // namespace opchain::python
