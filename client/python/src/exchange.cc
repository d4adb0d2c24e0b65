#include "client/python/src/exchange.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include "client/python/src/call.h"
#include "client/python/src/future.h"
#include "client/src/ops/compose.h"
#include "core/dispatch.h"

namespace opchain::python {
namespace {

using namespace nb::literals;

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_signed(dtype) ? Code::Int : Code::UInt;
  if (dtype == DType::kBool) code = Code::Bool;
  if (kind_of(dtype) == Kind::kReal) code = dtype == DType::kBFloat16 ? Code::Bfloat : Code::Float;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

template <class... Traits>
TensorView view_of(const nb::ndarray<Traits...>& array) {
  for (auto dtype = DType::kBool; dtype <= DType::kFloat64;
       dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    if (dlpack_dtype(dtype) != array.dtype()) continue;
    TensorView view{
        {dtype, Dims(array.shape_ptr(), array.shape_ptr() + array.ndim())},
        Dims(array.stride_ptr(), array.stride_ptr() + array.ndim()),
        static_cast<std::byte*>(const_cast<void*>(static_cast<const void*>(array.data())))};
    validate(view).throw_if_failed();
    return view;
  }
  throw invalid(Cause::kDType, "opchain has no dtype for the array's elements").error();
}

TensorObject upload(const nb::ndarray<nb::ro, nb::device::cpu>& array, const Device& device,
                    bool is_bfloat16) {
  TensorView source = view_of(array);
  if (is_bfloat16 && source.dtype == DType::kUInt16) source.dtype = DType::kBFloat16;
  Call call;
  const auto send = [&] { return detail::upload(source, device); };
  return Array::make(source.bytes() > Limits::kChunkBytes ? call.without_gil(send) : send(),
                     source.dense());
}

// `host` is a HostTensor, or a HostView if the array is read-only.
template <class... Traits, class Host>
nb::object exported(const Host& host) {
  const nb::capsule owner(new std::shared_ptr(host.data), [](void* data) noexcept {
    delete static_cast<decltype(Host::data)*>(data);
  });
  const absl::InlinedVector<std::size_t, 4> shape(host.shape.begin(), host.shape.end());
  return nb::ndarray<Traits...>(host.data.get(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_dtype(host.dtype), nb::device::cpu::value)
      .cast();
}

template <class... Traits, class Host>
nb::object to_numpy(const Host& host) {
  if (host.dtype == DType::kBFloat16) {
    throw invalid(Cause::kDType, "NumPy has no bfloat16; use astype(float32), or DLPack").error();
  }
  return exported<nb::numpy, Traits...>(host);
}

HostTensor fetch_now(Array& self) {
  const Call call;
  return self.read().fetch().get();
}

HostView view_now(Array& self) {
  const Call call;
  return self.read().fetch_view().get();
}

AnyFuture fetch(Array& self, const nb::object& out) {
  const Call call;
  if (out.is_none()) {
    return {self.read().fetch(), [](const HostTensor& host) { return to_numpy(host); }};
  }
  nb::ndarray<nb::c_contig, nb::device::cpu> array;
  if (!nb::try_cast(out, array, false)) {
    throw invalid("fetch: `out` must be a writable, C-contiguous array in host memory").error();
  }
  const TensorView target = view_of(array);
  const Tensor tensor = self.read();
  if (target.shape != detail::spec_of(tensor).shape) {
    detail::check("fetch", tensor, invalid("`out` has shape {}", to_string(target.shape)));
  }
  // The export holds the memory, which `out` itself might replace.
  const nb::capsule loan(new auto(array),
                         [](void* held) noexcept { delete static_cast<decltype(array)*>(held); });
  return {tensor.fetch_into(target.dtype, {target.data, target.bytes()}), [out] { return out; },
          loan};
}

nb::object item(Array& self) {
  if (const TensorSpec spec = spec_now(self); spec.size() != 1) {
    throw invalid(Cause::kDType, "{} is not one number", to_string(spec)).error();
  }
  const HostTensor host = fetch_now(self);
  return dispatch(host.dtype, [&]<class T>(std::type_identity<T>) {
    T value;
    std::memcpy(static_cast<void*>(&value), host.data.get(), sizeof value);
    if constexpr (std::is_arithmetic_v<T>) {
      return nb::cast(value);
    } else {
      return nb::cast(static_cast<float>(value));
    }
  });
}

// Writes to it wouldn't reach the tensor, so it takes them only if a copy was asked for.
nb::object as_numpy(Array& self, const nb::object& dtype, std::optional<bool> copy) {
  if (copy == false) throw invalid("a tensor is on a worker, so NumPy needs a copy of it").error();
  const nb::object array =
      copy == true ? to_numpy(fetch_now(self)) : to_numpy<nb::ro>(view_now(self));
  return dtype.is_none() ? array : array.attr("astype")(dtype, "copy"_a = false);
}

nb::object as_dlpack(Array& self, nb::handle stream, nb::handle /*max_version*/,
                     std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  if (copy == false) throw nb::buffer_error("a tensor is on a worker, so exporting it is a copy");
  if (!stream.is_none() || (device && device->first != nb::device::cpu::value)) {
    throw nb::buffer_error("a tensor can be exported only to host memory");
  }
  return exported<>(fetch_now(self));
}

}  // namespace

void bind_exchange(nb::module_& module, nb::class_<Array>& tensor) {
  const auto none = nb::none();
  module.def("_upload", upload,
             nb::sig("def _upload(array: object, device: Device, is_bfloat16: bool, /) -> Tensor"));
  tensor
      .def("fetch", fetch, "out"_a = none,
           nb::sig("def fetch(self, out: typing.Any = None) -> "
                   "Future[opchain._types.NDArray]"),
           "Starts to copy the elements into a new NumPy array, or into `out`.")
      .def(
          "numpy", [](Array& self) { return to_numpy(fetch_now(self)); },
          nb::sig("def numpy(self) -> opchain._types.NDArray"), "Waits for a copy of the elements.")
      .def("item", item, nb::sig("def item(self) -> typing.Any"), "Waits for the only element.")
      .def(
          "tolist",
          [](Array& self) {
            const Call call;
            Tensor value = self.read();
            if (is_half(value.dtype())) value = astype(value, DType::kFloat32);
            return to_numpy(value.fetch().get()).attr("tolist")();
          },
          nb::sig("def tolist(self) -> typing.Any"), "Waits for the elements, as nested lists.")
      .def("__array__", as_numpy, "dtype"_a = none, "copy"_a = none,
           nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
                   "opchain._types.NDArray"))
      .def("__dlpack__", as_dlpack, nb::kw_only(), "stream"_a = none, "max_version"_a = none,
           "dl_device"_a = none, "copy"_a = none)
      .def("__dlpack_device__", [](Array&) { return std::pair(nb::device::cpu::value, 0); })
      .def("__bool__",
           [](Array& self) {
             if (const TensorSpec spec = spec_now(self); spec.size() != 1) {
               throw invalid("{} is neither true nor false; use any() or all()", to_string(spec))
                   .error();
             }
             return static_cast<bool>(nb::bool_(item(self)));
           })
      .def(
          "__round__",
          [](Array& self, nb::handle digits) {
            return nb::builtins()["round"](item(self), digits);
          },
          "ndigits"_a = none,
          nb::sig("def __round__(self, ndigits: int | None = None) -> typing.Any"))
      .def("__int__", [](Array& self) { return nb::int_(item(self)); })
      .def("__float__", [](Array& self) { return nb::float_(item(self)); })
      .def(
          "__complex__",
          [](Array& self) {
            return nb::steal(PyComplex_FromDoubles(nb::cast<double>(nb::float_(item(self))), 0));
          },
          nb::sig("def __complex__(self) -> complex"))
      .def("__index__", [](Array& self) {
        const TensorSpec spec = spec_now(self);
        if (kind_of(spec.dtype) != Kind::kInteger || !spec.shape.empty()) {
          throw invalid(Cause::kDType, "{} is not one integer", to_string(spec)).error();
        }
        return nb::int_(item(self));
      });
}

}  // namespace opchain::python
