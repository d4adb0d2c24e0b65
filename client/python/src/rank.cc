// opchain.Rank: one device's side of a group.
#include <nanobind/stl/pair.h>

#include "client/python/src/collective.h"
#include "client/python/src/function.h"
#include "client/python/src/module.h"

namespace opchain::python {
namespace {

using namespace nb::literals;
using detail::Access;

std::optional<TensorObject> own_or_none(Tensor tensor) {
  return tensor ? std::optional(own(std::move(tensor))) : std::nullopt;
}

Tensor tensor_of(Call& call, const Rank& rank, TensorLike x) {
  return tensor_on(call, rank.device(), x.object);
}

nb::object all_reduce_tree(const Rank& rank, nb::handle x, std::string_view op) {
  Call call;
  if (Array::of(x) != nullptr) return own(rank.all_reduce(call.tensor(x), reduction_of(op))).object;
  Objects leaves;
  const Tree tree(x, Tree::Numbers::kLeavesWithBools, leaves);
  return filled(tree, rank.all_reduce(tensors_on(call, rank.device(), leaves), reduction_of(op)));
}

std::optional<TensorInfo> expected(const std::optional<Integers>& shape,
                                   std::optional<DTypeLike> dtype, Call& call) {
  if (shape.has_value() != dtype.has_value()) {
    throw invalid("recv: give both shape and dtype, or neither").error();
  }
  if (!shape || !dtype) return std::nullopt;
  const std::optional<DType> known = Parameter<std::optional<DType>>::convert(call, *dtype);
  return TensorInfo{{}, known.value(), shape->values};
}

nb::list history(const Rank& rank) {
  using Seconds = std::chrono::duration<double>;
  const Call call;
  const nb::object record = from_package("_groups", "CollectiveRecord");
  nb::list records;
  for (const CollectiveRecord& each : rank.history()) {
    records.append(record(each.name, each.engine, each.bytes, Seconds(each.waiting).count(),
                          Seconds(each.running).count(), each.failed));
  }
  return records;
}

void bind_identity(nb::class_<Rank>& rank) {
  rank.def_prop_ro("index", &Rank::index, "From 0.")
      .def_prop_ro("size", &Rank::size, "Of the group.")
      .def_prop_ro("device", &Rank::device)
      .def(
          "channel_to",
          [](const Rank& self, int other) {
            const Call call;
            return self.channel_to(other);
          },
          "other"_a, R"("shm", "tcp" or "grpc".)")
      .def("history", history,
           nb::sig("def history(self) -> list[opchain._groups.CollectiveRecord]"),
           "The latest 256 collectives, sends and recvs that have ended, oldest first.")
      // So that a function which is given `group[i]` finds its trace again.
      .def(
          "__eq__",
          [](const Rank& self, nb::handle other) {
            const Rank* const that =
                nb::isinstance<Rank>(other) ? nb::inst_ptr<Rank>(other) : nullptr;
            return that != nullptr && that->index() == self.index() &&
                   &Access::state(*that) == &Access::state(self);
          },
          nb::arg().none())
      .def("__hash__", &Rank::index)
      .def("__repr__", [](const Rank& self) {
        return fmt::format("<rank {} of {} on {}>", self.index(), self.size(),
                           nb::repr(nb::cast(self.device())).c_str());
      });
}

void bind_collectives(nb::class_<Rank>& rank) {
  const auto none = nb::none();
  rank.def("all_reduce", all_reduce_tree, "x"_a, "op"_a = "sum",
           nb::sig("def all_reduce(self, x: object, op: str = 'sum') -> typing.Any"),
           "x may be a tree, which takes one collective.")
      .def(
          "reduce",
          [](const Rank& self, TensorLike x, int root, std::string_view op) {
            Call call;
            return own_or_none(self.reduce(tensor_of(call, self, x), root, reduction_of(op)));
          },
          "x"_a, "root"_a = 0, "op"_a = "sum", "Any rank but the root gets None.")
      .def(
          "broadcast",
          [](const Rank& self, TensorLike x, int root) {
            Call call;
            return own(self.broadcast(tensor_of(call, self, x), root));
          },
          "x"_a, "root"_a = 0, "On any rank but the root, x only gives the dtype and shape.")
      .def(
          "all_gather",
          [](const Rank& self, TensorLike x, std::int64_t axis, const Counts& counts) {
            Call call;
            return own(self.all_gather(tensor_of(call, self, x), split_of(axis, counts)));
          },
          "x"_a, "axis"_a = 0, "counts"_a = none,
          "If the ranks' lengths along `axis` differ, `counts` lists them all.")
      .def(
          "gather",
          [](const Rank& self, TensorLike x, int root, std::int64_t axis, const Counts& counts) {
            Call call;
            return own_or_none(self.gather(tensor_of(call, self, x), root, split_of(axis, counts)));
          },
          "x"_a, "root"_a = 0, "axis"_a = 0, "counts"_a = none,
          "As all_gather(), but any rank but the root gets None.")
      .def(
          "scatter",
          [](const Rank& self, TensorLike x, int root, std::int64_t axis, const Counts& counts) {
            Call call;
            return own(self.scatter(tensor_of(call, self, x), root, split_of(axis, counts)));
          },
          "x"_a, "root"_a = 0, "axis"_a = 0, "counts"_a = none,
          "On any rank but the root, x only gives the dtype and shape of the whole.")
      .def(
          "reduce_scatter",
          [](const Rank& self, TensorLike x, std::string_view op, std::int64_t axis,
             const Counts& counts) {
            Call call;
            return own(self.reduce_scatter(tensor_of(call, self, x), reduction_of(op),
                                           split_of(axis, counts)));
          },
          "x"_a, "op"_a = "sum", "axis"_a = 0, "counts"_a = none,
          "This rank's share of the result.")
      .def(
          "all_to_all",
          [](const Rank& self, TensorLike x, const CountTable& counts) {
            Call call;
            return own(
                self.all_to_all(tensor_of(call, self, x), counts.value_or(std::vector<Shape>())));
          },
          "x"_a, "counts"_a = none, "`counts` is the whole table, as for Group.all_to_all().")
      .def(
          "barrier",
          [](const Rank& self) {
            const Call call;
            self.barrier();
          },
          "Holds this rank's later ops until all have got this far. The caller doesn't wait.");
}

void bind_messages(nb::class_<Rank>& rank) {
  const auto none = nb::none();
  rank.def(
          "send",
          [](const Rank& self, TensorLike x, int target, std::int64_t tag) {
            Call call;
            self.send(tensor_of(call, self, x), target, tag);
          },
          "x"_a, "target"_a, "tag"_a = 0,
          "Only the two ends take part. Messages with one source, target and tag arrive in order.")
      .def(
          "recv",
          [](const Rank& self, int source, std::int64_t tag, const std::optional<Integers>& shape,
             std::optional<DTypeLike> dtype) {
            Call call;
            return own(self.recv(source, tag, expected(shape, dtype, call)));
          },
          "source"_a, "tag"_a = 0, nb::kw_only(), "shape"_a = none, "dtype"_a = none,
          "With `shape` and `dtype` those are known at once, as a trace needs them to be.")
      .def(
          "recv_any",
          [](const Rank& self, std::int64_t tag, const std::optional<Integers>& shape,
             std::optional<DTypeLike> dtype) {
            Call call;
            auto [value, source] = self.recv_any(tag, expected(shape, dtype, call));
            return std::pair(own(std::move(value)), own(std::move(source)));
          },
          "tag"_a = 0, nb::kw_only(), "shape"_a = none, "dtype"_a = none,
          "As recv(), from any rank. It gives the value, and its source as one int64.");
}

}  // namespace

void bind_rank(nb::module_& module) {
  nb::class_<Rank> rank(module, "Rank", nb::is_final(),
                        "One device's side of a Group, whose collectives it has. Every rank must "
                        "make the same ones in the same order, or else they all fail. Calls return "
                        "at once, and may be traced and differentiated.");
  bind_identity(rank);
  bind_collectives(rank);
  bind_messages(rank);
}

}  // namespace opchain::python
