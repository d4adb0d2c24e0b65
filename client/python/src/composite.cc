// opchain.function: finds or makes the trace for a call's signature, and runs it.
#include "client/src/graph/composite.h"

#include <absl/container/flat_hash_map.h>
#include <opchain/group.h>

#include "client/python/src/call.h"
#include "client/python/src/module.h"
#include "client/python/src/shadows.h"
#include "client/src/graph/numbers.h"

namespace opchain::python {
namespace {

using detail::Tensors;

// The leaves of a call, and then the tensors that the function captures.
struct Inputs {
  void add(Call& call, std::span<const nb::object> given) {
    for (const nb::object& each : given) call.see(each);
    for (const nb::object& each : given) values.push_back(call.value(each));
  }
  absl::InlinedVector<Operand, 8> operands() const { return {values.begin(), values.end()}; }

  // Whether a reshape of each argument would be a view.
  std::string layouts() const {
    std::string flags;
    for (const nb::object& object : objects) {
      flags += Array::of(object) == nullptr || Array::of(object)->contiguous() ? 'c' : '?';
    }
    return flags;
  }

  Objects objects;
  absl::InlinedVector<Value, 8> values;
};

// One trace of a function.
class Traced {
 public:
  Traced(Call& call, nb::handle f, const std::string& name, const Tree& tree,
         const Inputs& inputs) {
    detail::Trace trace(name);
    if (const std::optional<Device>& place = call.place()) trace.require(name, *place);
    Shadows shadows(trace);
    Objects own;
    const std::string layouts = inputs.layouts();
    for (const Value& value : inputs.values) {
      own.push_back(Array::make(trace.parameter_for(value), layouts[own.size()] == 'c').object);
    }
    const nb::object arguments = tree.fill(own);
    const bool has_keywords = PyList_Check(arguments.ptr());
    Objects leaves;
    result_.emplace(has_keywords ? f(*arguments[0], **arguments[1]) : f(*arguments),
                    Tree::Numbers::kConstants, leaves);
    require_unchanged(name, tree, arguments, own);

    Tensors results = take_results(call, leaves, own, shadows.serial());
    captured_ = shadows.originals;
    own.append_range(shadows.shadows);
    for (std::size_t n = 0; n < own.size(); ++n) {
      if (!Array::of(own[n])->ever_written()) continue;
      written_.push_back(n);
      results.push_back(Array::of(own[n])->read());
    }
    composite_ = detail::define(trace, results);
    if (shadows.has_written && shadows.has_merged_axes) layouts_ = layouts;
    on_default_device_ = shadows.has_used_default_device;
  }

  const detail::Composite& composite() const { return composite_; }

  // Beyond its signature.
  bool suits_layouts(const Inputs& inputs) const {
    return !layouts_ || layouts_ == inputs.layouts();
  }
  bool is_usable(Call& call) const {
    return !*composite_.refused &&
           (!on_default_device_ || composite_.handle.device() == call.device());
  }

  nb::object run(Call& call, Inputs& inputs) const {
    inputs.add(call, captured_);
    Tensors results =
        written_.empty() ? detail::call(composite_, inputs.operands()) : run_with_writes(inputs);
    absl::InlinedVector<nb::object, 4> leaves;
    auto result = results.begin();
    for (const Leaf& leaf : leaves_) {
      if (leaf.outside.is_valid() || leaf.argument) {
        leaves.push_back(leaf.argument ? inputs.objects[*leaf.argument] : leaf.outside);
      } else if (leaf.same_as) {
        leaves.push_back(nb::object(leaves[*leaf.same_as]));
      } else {
        leaves.push_back(
            Array::make(std::move(*result++), leaf.row_major && call.row_major()).object);
      }
    }
    return result_->fill(leaves);
  }

 private:
  // A leaf of the result is a new tensor, unless it is an object that the caller has already.
  struct Leaf {
    std::optional<std::size_t> argument = {};
    std::optional<std::size_t> same_as = {};
    nb::object outside = {};
    bool row_major = false;
  };

  static void require_unchanged(const std::string& name, const Tree& tree, nb::handle arguments,
                                const Objects& leaves) {
    Objects now;
    const Tree after(arguments, Tree::Numbers::kLeaves, now);
    if (std::ranges::equal(now, leaves, {}, &nb::object::ptr, &nb::object::ptr) &&
        after.key("").equal(tree.key(""))) {
      return;
    }
    throw invalid(
        "{}: it changed a container that it was given, which only happens while it is traced; "
        "return a new one, or write into the tensors",
        name)
        .error();
  }

  Tensors take_results(Call& call, const Objects& leaves, const Objects& arguments,
                       std::uint64_t serial) {
    absl::flat_hash_map<const PyObject*, Leaf> known;
    for (std::size_t n = 0; n < arguments.size(); ++n) known[arguments[n].ptr()].argument = n;
    Tensors results;
    for (const nb::object& object : leaves) {
      const Array* const array = Array::of(object);
      const auto [found, is_new] = known.try_emplace(object.ptr(), Leaf{.same_as = leaves_.size()});
      if (!is_new) {
        leaves_.push_back(found->second);
      } else if (array != nullptr && array->older_than(serial)) {
        leaves_.push_back({.outside = object});
      } else {
        leaves_.push_back({.row_major = array != nullptr && array->row_major()});
        results.push_back(call.tensor(object));
      }
    }
    return results;
  }

  // The graph takes the written tensors over, and its last results are their new values.
  Tensors run_with_writes(Inputs& inputs) const {
    std::vector<Array*> all;
    for (const nb::object& object : inputs.objects) all.push_back(Array::of(object));
    for (const nb::object& object : captured_) all.push_back(Array::of(object));
    absl::flat_hash_map<const Array*, std::size_t> uses;
    // A captured view is only read, and only until its base is written.
    for (std::size_t n = 0; n < all.size(); ++n) {
      if (all[n] != nullptr && (n < inputs.objects.size() || !all[n]->is_view()))
        ++uses[&all[n]->base()];
    }
    std::vector<Array*> targets;
    for (const std::size_t n : written_) {
      if (all[n] == nullptr || uses[&all[n]->base()] > 1) {
        throw invalid("{}: it writes to {}", composite_.graph->name,
                      all[n] == nullptr ? "an argument that isn't an opchain tensor"
                                        : "a tensor that shares memory with another that it uses")
            .error();
      }
      targets.push_back(all[n]);
      inputs.values[n] = {};
    }

    Tensors results;
    Array::modify_all(targets, [&](std::span<Tensor* const> values) {
      auto operands = inputs.operands();
      for (std::size_t n = 0; n < values.size(); ++n) operands[written_[n]] = std::move(*values[n]);
      results = detail::call(composite_, operands);
      auto changed = results.end() - std::ssize(values);
      for (Tensor* const value : values) *value = std::move(*changed++);
    });
    return results;
  }

  detail::Composite composite_;
  std::optional<Tree> result_;
  std::vector<Leaf> leaves_;
  Objects captured_;
  // Positions in Inputs.
  std::vector<std::size_t> written_;
  std::optional<std::string> layouts_;
  bool on_default_device_;
};

// The oldest go first.
void trim(const nb::dict& traces) {
  const auto size_of = [](nb::handle trace) {
    return nb::inst_ptr<Traced>(trace)->composite().size;
  };
  std::size_t size = 0;
  for (const auto& [key, trace] : traces) size += size_of(trace);
  while (traces.size() > Limits::kMaxSignatures || size > Limits::kMaxSignaturesSize) {
    const auto [key, trace] = *traces.begin();
    size -= size_of(trace);
    nb::del(traces[nb::borrow(key)]);
  }
}

// `arguments` is the tuple of them, or a list of that and the dict of keywords.
nb::object find_trace(Call& call, nb::handle f, nb::handle name, const nb::dict& traces,
                      nb::handle arguments, Inputs& inputs) {
  const Tree tree(arguments, Tree::Numbers::kLeaves, inputs.objects);
  inputs.add(call, inputs.objects);
  std::string signature;
  detail::append_signature(inputs.operands(), signature);
  nb::object key = tree.key(signature);

  nb::object found = nb::borrow(PyDict_GetItemWithError(traces.ptr(), key.ptr()));
  if (PyErr_Occurred() != nullptr) {
    const nb::python_error error;
    if (!error.matches(PyExc_TypeError)) throw error;  // NOLINT(*-throw-by-value*)
    throw invalid(Cause::kDType,
                  "{}: an argument that isn't a tensor, a number or a container of "
                  "them must be hashable: {}",
                  nb::str(name).c_str(), nb::str(error.value()).c_str())
        .error();
  }
  if (found.is_valid() && !nb::inst_ptr<Traced>(found)->suits_layouts(inputs)) {
    key = nb::make_tuple(key, inputs.layouts());
    found = nb::borrow(PyDict_GetItem(traces.ptr(), key.ptr()));
  }
  if (found.is_valid() && nb::inst_ptr<Traced>(found)->is_usable(call)) return found;
  found = nb::cast(Traced(call, f, nb::cast<std::string>(name), tree, inputs));
  traces[key] = found;
  trim(traces);
  return found;
}

// `ranks` has the pair of a function and its traces for each. All are traced and checked before any
// runs, since a rank that is left alone in a collective fails, and with it all that it writes to.
nb::list call_on_ranks(const Group& group, const nb::str& name, const nb::tuple& ranks,
                       const nb::list& given) {
  Call call;
  detail::refuse_while_tracing("call a whole group's function");
  std::vector<Inputs> inputs(group.size());
  Objects found;
  for (const Device& device : group.devices()) {
    const std::size_t rank = found.size();
    const auto traces = nb::cast<nb::dict>(ranks[rank][1]);
    call.place(device);
    found.push_back(find_trace(call, ranks[rank][0], name, traces, given[rank], inputs[rank]));
    for (const Value& value : inputs[rank].values) {
      if (!value.tensor) continue;
      detail::require_device(name.c_str(), *detail::Access::real(value.tensor), device);
    }
  }
  const detail::Lockstep lockstep(detail::Access::state(group));
  nb::list results;
  for (std::size_t rank = 0; rank < found.size(); ++rank) {
    results.append(nb::inst_ptr<Traced>(found[rank])->run(call, inputs[rank]));
  }
  return results;
}

}  // namespace

void bind_composites(nb::module_& module) {
  const nb::class_<Traced> traced(module, "_Traced");
  module.def("_tracing", detail::tracing);
  module.def("_trace_device", []() -> std::optional<Device> {
    if (!detail::tracing()) return std::nullopt;
    const std::optional<Device>& device = detail::Trace::current()->known_device();
    if (!device && Shadows::current() != nullptr)
      Shadows::current()->has_used_default_device = true;
    return device;
  });
  module.def("_is_number", [](Array& x) {
    if (!detail::tracing()) return false;
    const Call call;
    return !x.is_view() && detail::is_number(x.read());
  });
  module.def("_is_traced", [](Array& x) {
    const Call call;
    return detail::tracing() || x.is_traced();
  });
  module.def(
      "_call",
      [](nb::handle f, nb::handle name, const nb::dict& traces, nb::handle given) {
        Call call;
        Inputs inputs;
        const nb::object found = find_trace(call, f, name, traces, given, inputs);
        return nb::inst_ptr<Traced>(found)->run(call, inputs);
      },
      nb::sig("def _call(f: object, name: str, traces: dict[object, object], given: object, /) -> "
              "typing.Any"));
  module.def("_call_on_ranks", call_on_ranks,
             nb::sig("def _call_on_ranks(group: Group, name: str, ranks: object, given: object, /) "
                     "-> list[typing.Any]"));
  module.def("_listing",
             [](nb::handle f, nb::handle name, const nb::dict& traces, nb::handle given) {
               Call call;
               detail::refuse_while_tracing("print another function's graph");
               Inputs inputs;
               const nb::object found = find_trace(call, f, name, traces, given, inputs);
               return detail::listing(nb::inst_ptr<Traced>(found)->composite());
             });
}

}  // namespace opchain::python
