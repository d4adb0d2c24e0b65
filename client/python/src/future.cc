#include "client/python/src/future.h"

#include <sys/eventfd.h>

#include "client/python/src/call.h"
#include "client/python/src/module.h"
#include "core/system/descriptor.h"

namespace opchain::python {
namespace {

// Tells an event loop which futures have resolved. The library's threads never take the GIL, so
// they can't deadlock with it, or meet an interpreter that is exiting.
class Mailbox {
 public:
  Mailbox() {
    if (shared_->bell) return;
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }

  int fileno() const { return shared_->bell.get(); }

  void watch(const AnyFuture& future, std::uint64_t token) const {
    const auto ring = [shared = shared_, token] {
      const std::lock_guard lock(shared->mutex);
      shared->tokens.push_back(token);
      ::eventfd_write(shared->bell.get(), 1);
    };
    if (!future.state().continue_with(ring)) ring();
  }

  std::vector<std::uint64_t> take() const {
    const std::lock_guard lock(shared_->mutex);
    eventfd_t rings = 0;
    ::eventfd_read(shared_->bell.get(), &rings);
    return std::exchange(shared_->tokens, {});
  }

 private:
  struct Shared {
    Descriptor bell{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    std::mutex mutex;
    std::vector<std::uint64_t> tokens;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace

// Memory that is still lent is kept until a later future goes and finds it returned.
AnyFuture::~AnyFuture() {
  using Loan = std::pair<std::shared_ptr<detail::FutureState>, nb::object>;
  static auto* const loans = new std::vector<Loan>;  // NOLINT(*-exception-at-new)
  std::vector<Loan> earlier = std::exchange(*loans, {});
  if (lent_.is_valid()) earlier.emplace_back(state_, std::move(lent_));
  for (Loan& loan : earlier) {
    if (!loan.first->ready()) loans->push_back(std::move(loan));
  }
}

bool AnyFuture::wait(std::optional<double> timeout) const {
  if (timeout && std::isnan(*timeout)) throw invalid("the timeout is NaN").error();
  const Call call;
  return state_->wait_for(std::chrono::duration<double>(timeout.value_or(INFINITY)));
}

nb::object AnyFuture::result(std::optional<double> timeout) {
  if (!wait(timeout)) {
    PyErr_SetString(PyExc_TimeoutError, "the future has not resolved yet");
    throw nb::python_error();
  }
  if (!result_.is_valid()) result_ = take_();
  return result_;
}

void bind_futures(nb::module_& module) {
  module.attr("_T") = nb::module_::import_("typing").attr("TypeVar")("_T");
  nb::class_<AnyFuture>(module, "Future", nb::is_generic(),
                        nb::sig("class Future(typing.Generic[_T])"),
                        "A result that isn't there yet. It always resolves, to a value or to an "
                        "Error, and it can be awaited under asyncio. Dropping it cancels nothing.")
      .def(
          "done", [](const AnyFuture& self) { return self.state().ready(); },
          "Whether it has resolved.")
      .def("wait", &AnyFuture::wait, nb::arg("timeout") = nb::none(),
           "Waits, for at most `timeout` seconds, and returns whether it has resolved.")
      .def("result", &AnyFuture::result, nb::arg("timeout") = nb::none(),
           nb::sig("def result(self, timeout: float | None = None) -> _T"),
           "Waits, then returns the value or raises the Error. It raises TimeoutError if "
           "`timeout` seconds pass first.")
      .def(
          "__await__",
          [](nb::handle self) {
            return from_package("_waiting", "resolve")(self).attr("__await__")();
          },
          nb::sig("def __await__(self) -> typing.Generator[typing.Any, None, _T]"));

  nb::class_<Mailbox>(module, "_Mailbox")
      .def(nb::init())
      .def("fileno", &Mailbox::fileno)
      .def("watch", &Mailbox::watch,
           nb::sig("def watch(self, future: Future[typing.Any], token: int, /) -> None"))
      .def("take", &Mailbox::take);
}

}  // namespace opchain::python
