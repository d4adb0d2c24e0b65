#include "client/python/src/call.h"

#include <absl/container/flat_hash_map.h>
#include <unistd.h>

#include <filesystem>

#include "client/python/src/module.h"
#include "client/src/chain_owner.h"
#include "client/src/graph/numbers.h"
#include "core/ops/promotion.h"
#include "core/text.h"

namespace opchain::python {
namespace {

using namespace std::chrono_literals;

// The places in Python code that have issued ops, numbered from 1. The GIL guards it.
class Origins {
 public:
  std::uint32_t of_caller() {
    auto frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    while (frame.is_valid()) {
      auto* const raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
      const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw)));
      const auto known = numbers_.find(std::pair(code.ptr(), PyFrame_GetLasti(raw)));
      const std::uint32_t number = known != numbers_.end() ? known->second : add(code, raw);
      if (number != kInPackage) return number;
      frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
    }
    return 0;
  }

  // The file and the line, or None.
  nb::object describe(std::uint32_t number) const {
    if (number == 0 || number > places_.size()) return nb::none();
    const auto& [code, line] = places_[number - 1];
    return nb::make_tuple(code.attr("co_filename"), line);
  }

 private:
  static constexpr std::uint32_t kInPackage = UINT32_MAX;

  // A place holds its code object for good, so the address stays its own.
  std::uint32_t add(const nb::object& code, PyFrameObject* frame) {
    if (places_.size() == Limits::kMaxOrigins) return 0;
    places_.emplace_back(code, PyFrame_GetLineNumber(frame));
    const nb::object package = nb::steal(PyFrame_GetGlobals(frame)).attr("get")("__package__");
    return numbers_[std::pair(code.ptr(), PyFrame_GetLasti(frame))] =
               package.equal(nb::str("opchain")) ? kInPackage : places_.size();
  }

  absl::flat_hash_map<std::pair<PyObject*, int>, std::uint32_t> numbers_;
  std::vector<std::pair<nb::object, int>> places_;
};

// Neither is ever destroyed, as the interpreter may be gone by then.
Origins& origins() {
  static auto* const instance = new Origins;
  return *instance;
}

// It holds None, or the Scope that has been entered and what it held before.
PyObject* scope_variable() {
  static PyObject* const variable = PyContextVar_New("opchain.scope", Py_None);
  return variable;
}

// While the interpreter exits, it ends a daemon thread that asks for the GIL by unwinding it, which
// C++ frames don't survive. Such a thread stays here instead.
void take_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) ::pause();
  }
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const ErrorDetails& details = *error.details();
    try {
      const nb::object raised = from_package("_errors", "_make_error")(
          std::string(to_string(details.code)), static_cast<int>(details.cause),
          nb::bytes(details.message.c_str()), details.op, details.worker,
          origins().describe(details.origin));
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    } catch (nb::python_error& failure) {
      failure.restore();
    }
  }
}

}  // namespace

Call::Call() : caller_(detail::Caller::current()), outer_caller_(caller_) {
  const std::uint32_t origin = origins().of_caller();
  PyObject* entered = nullptr;
  if (PyContextVar_Get(scope_variable(), nullptr, &entered) != 0) throw nb::python_error();
  scope_ = nb::steal(entered);
  outer_owner_ = detail::ChainOwner::enter(
      scope_.is_none() ? nullptr : &detail::Access::owner(nb::cast<const Scope&>(scope_[0])));
  caller_ = {this, origin};
}

Call::~Call() {
  caller_ = outer_caller_;
  detail::ChainOwner::enter(outer_owner_);
  if (shown_) std::fputs("\r\033[K", stderr);
}

Call::Released::Released(Call& call) : call_(call.thread_ == nullptr ? &call : nullptr) {
  if (call_ != nullptr) call_->thread_ = PyEval_SaveThread();
}

Call::Released::~Released() {
  if (call_ != nullptr) take_gil(std::exchange(call_->thread_, nullptr));
}

void Call::check(const detail::Progress& progress) {
  if (progress.total_bytes != 0) progress_ = progress;
  show();
  if (thread_ != nullptr) take_gil(thread_);
  std::optional<nb::python_error> raised;
  if (PyErr_CheckSignals() != 0) raised.emplace();
  if (thread_ != nullptr) PyEval_SaveThread();
  if (raised) throw *std::move(raised);
}

void Call::show() {
  const detail::Progress& progress = progress_;
  if (progress.total_bytes == 0) return;
  const Time now = std::chrono::steady_clock::now();
  if (transfer_start_ == Time()) next_showing_ = (transfer_start_ = now) + 1s;
  if (now < next_showing_ || ::isatty(STDERR_FILENO) == 0) return;
  next_showing_ = now + 100ms;
  shown_ = true;
  fmt::print(stderr, "\ropchain: moved {} of {} ({}%)\033[K", format_bytes(progress.done_bytes),
             format_bytes(progress.total_bytes), 100 * progress.done_bytes / progress.total_bytes);
}

Device Call::device() {
  if (place_) return *place_;
  return first_ != nullptr ? first_->device() : default_device();
}

Device Call::default_device() {
  return nb::cast<Device>(from_package("_cluster", "default_device")());
}

Tensor Call::tensor(nb::handle argument) {
  if (Array* const array = Array::of(argument)) {
    return detail::tracing() ? detail::as_number(array->read(), false) : array->read();
  }
  const nb::object uploaded =
      from_package("_creation", "asarray")(argument, nb::arg("device") = device());
  row_major_ = row_major_ && Array::of(uploaded)->row_major();
  return Array::of(uploaded)->read();
}

Value Call::value(nb::handle argument, Typing typing) {
  if (Array* const array = Array::of(argument)) return {array->read()};
  // NumPy's float64 is a float too, but it has a dtype.
  if (!PyFloat_CheckExact(argument.ptr()) && !PyLong_Check(argument.ptr())) {
    return {tensor(argument)};
  }
  if (const std::optional<Scalar> scalar = as_scalar(argument)) return {{}, *scalar};

  const double huge = PyLong_AsDouble(argument.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (first_ != nullptr && kind_of(first_->spec().dtype) == Kind::kReal) return {{}, huge};
  if (typing == Typing::kDivide) return {{}, huge};
  if (typing == Typing::kCompare) return {{}, huge * INFINITY};
  throw invalid(Cause::kOverflow, "{:g} is out of range for every integer dtype", huge).error();
}

void bind_calls(nb::module_& module) {
  nb::register_exception_translator(translate);
  module.def(
      "_scope_variable", [] { return nb::borrow(scope_variable()); },
      nb::sig("def _scope_variable() -> typing.Any"));
}

}  // namespace opchain::python
