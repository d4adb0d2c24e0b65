#include "client/python/src/tree.h"

#include "client/python/src/array.h"

namespace opchain::python {
namespace {

// A tuple and a list are commonest, and have letters that imply their types.
constexpr char kLeaf = 'x', kConstant = 'c', kTuple = 't', kList = 'l', kNamedTuple = 'n',
               kMapping = 'm', kDataclass = 'd', kEnd = ')';

bool is_number(nb::handle object) {
  return PyFloat_CheckExact(object.ptr()) || PyLong_CheckExact(object.ptr());
}

bool is_array(nb::handle object) {
  return !object.is_none() && !object.is_type() &&
         (nb::hasattr(object, "__array__") || nb::hasattr(object, "__dlpack__"));
}

bool is_sequence(nb::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
}

// A container that holds itself raises RecursionError.
struct Descent {
  Descent() {
    if (Py_EnterRecursiveCall(" in a container of tensors") != 0) throw nb::python_error();
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { Py_LeaveRecursiveCall(); }
};

}  // namespace

struct Tree::Cursor {
  // Whether the open container has another child. If not, it is closed.
  bool more() {
    if (*letter != kEnd) return true;
    ++letter;
    return false;
  }

  // Passes over one object, with all that it holds.
  void skip(absl::FunctionRef<void()> on_leaf) {
    const char kind = *letter++;
    if (kind == kLeaf) return on_leaf();
    constant += kind != kTuple && kind != kList;
    while (kind != kConstant && more()) {
      constant += kind == kMapping || kind == kDataclass;
      skip(on_leaf);
    }
  }

  const char* letter;
  const nb::object* constant;
};

void Tree::add(nb::handle object, Objects& leaves) {
  PyObject* const raw = object.ptr();
  const bool is_leaf = Array::of(object) != nullptr ||
                       (numbers_ != Numbers::kConstants && is_number(object)) ||
                       (numbers_ == Numbers::kLeavesWithBools && PyBool_Check(raw));
  if (!is_leaf &&
      (PyTuple_CheckExact(raw) || PyList_CheckExact(raw) || PyDict_CheckExact(raw) ||
       PyODict_CheckExact(raw) || (PyTuple_Check(raw) && nb::hasattr(object, "_fields")) ||
       nb::hasattr(object.type(), "__dataclass_fields__"))) {
    const Descent descent;
    add_container(object, leaves);
    code_ += kEnd;
  } else if (is_leaf || is_array(object)) {
    code_ += kLeaf;
    leaves.push_back(nb::borrow(object));
  } else {
    code_ += kConstant;
    constants_.push_back(nb::borrow(object));
  }
}

void Tree::add_container(nb::handle object, Objects& leaves) {
  PyObject* const raw = object.ptr();
  if (PyTuple_CheckExact(raw) || PyList_CheckExact(raw)) {
    code_ += PyTuple_CheckExact(raw) ? kTuple : kList;
  } else {
    code_ += PyTuple_Check(raw) ? kNamedTuple : PyDict_Check(raw) ? kMapping : kDataclass;
    constants_.push_back(nb::borrow(object.type()));
  }

  if (is_sequence(object)) {
    for (Py_ssize_t n = 0; n < PySequence_Fast_GET_SIZE(raw); ++n) {
      add(nb::borrow(PySequence_Fast_GET_ITEM(raw, n)), leaves);
    }
  } else if (PyDict_Check(raw)) {
    for (const nb::handle key : object) {
      constants_.push_back(nb::borrow(key));
      add(nb::object(object[key]), leaves);
    }
  } else {
    const bool has_dict = nb::hasattr(object, "__dict__");
    const nb::object members = has_dict
                                   ? nb::object(object.attr("__dict__"))
                                   : nb::module_::import_("dataclasses").attr("fields")(object);
    for (const nb::handle member : members) {
      const nb::object name = has_dict ? nb::borrow(member) : nb::object(member.attr("name"));
      constants_.push_back(name);
      add(nb::getattr(object, name), leaves);
    }
  }
}

nb::object Tree::build(Cursor& cursor, const nb::object*& leaf) {
  const char kind = *cursor.letter++;
  if (kind == kLeaf) return *leaf++;
  if (kind == kConstant) return *cursor.constant++;
  const nb::handle type =
      kind == kTuple || kind == kList ? nb::handle() : nb::handle(*cursor.constant++);

  if (kind == kMapping || kind == kDataclass) {
    // A dataclass is filled in without its __init__, which may compute or be frozen.
    const nb::handle plain(reinterpret_cast<PyObject*>(&PyBaseObject_Type));
    nb::object result = kind == kMapping ? type() : plain.attr("__new__")(type);
    while (cursor.more()) {
      const nb::object& key = *cursor.constant++;
      if (kind == kMapping) {
        result[key] = build(cursor, leaf);
      } else {
        plain.attr("__setattr__")(result, key, build(cursor, leaf));
      }
    }
    return result;
  }
  nb::list children;
  while (cursor.more()) children.append(build(cursor, leaf));
  if (kind == kNamedTuple) return type.attr("_make")(children);
  return kind == kList ? nb::object(children) : nb::object(nb::tuple(children));
}

nb::object Tree::fill(std::span<const nb::object> leaves) const {
  Cursor cursor{code_.data(), constants_.data()};
  const nb::object* leaf = leaves.data();
  return build(cursor, leaf);
}

bool Tree::gather(Cursor& cursor, nb::handle object, Match how, Objects& leaves) {
  if (how == Match::kOrNone && object.is_none()) {
    cursor.skip([&] { leaves.push_back(nb::none()); });
    return true;
  }
  const char kind = *cursor.letter++;
  if (kind == kLeaf) {
    leaves.push_back(nb::borrow(object));
    return is_number(object) || PyBool_Check(object.ptr()) || is_array(object);
  }
  if (kind == kConstant) {
    const nb::object& constant = *cursor.constant++;
    return how == Match::kOrNone || (!is_array(object) && object.equal(constant));
  }
  if (kind != kTuple && kind != kList && !object.type().is(*cursor.constant++)) return false;

  const bool by_key = kind == kMapping || kind == kDataclass;
  if (!by_key && !is_sequence(object)) return false;
  std::size_t count = 0;
  for (; cursor.more(); ++count) {
    const nb::handle key = by_key ? nb::handle(*cursor.constant++) : nb::handle();
    if (by_key ? kind == kMapping && PyDict_Contains(object.ptr(), key.ptr()) != 1
               : count == nb::len(object)) {
      return false;
    }
    const nb::object child = kind == kDataclass ? nb::getattr(object, key)
                             : by_key           ? nb::object(object[key])
                                                : nb::object(object[count]);
    if (!gather(cursor, child, how, leaves)) return false;
  }
  return kind == kDataclass || count == nb::len(object);
}

Objects Tree::match(nb::handle object, std::string_view what, Match how) const {
  Cursor cursor{code_.data(), constants_.data()};
  Objects leaves;
  if (gather(cursor, object, how, leaves)) return leaves;
  const Objects marks(code_.size(), nb::ellipsis());
  const nb::object shown = nb::repr(fill(marks)).attr("replace")("Ellipsis", "tensor");
  throw invalid("{} must have the structure {}", what, nb::str(shown).c_str()).error();
}

// 1, 1.0 and True are equal, so each constant's type goes with it.
nb::object Tree::key(std::string_view suffix) const {
  const std::string text = code_ + std::string(suffix);
  nb::object bytes = nb::bytes(text.data(), text.size());
  if (constants_.empty()) return bytes;
  nb::list parts;
  parts.append(bytes);
  for (const nb::object& constant : constants_) {
    parts.append(constant);
    parts.append(constant.type());
  }
  return nb::tuple(parts);
}

}  // namespace opchain::python
