// Workers, their devices and files, and scopes. The package's Python modules give most of these
// their public form.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "client/python/src/call.h"
#include "client/python/src/future.h"
#include "client/python/src/module.h"
#include "client/python/src/subscript.h"
#include "core/text.h"
#include "opchain/opchain.h"

namespace opchain::python {
namespace {

using namespace nb::literals;
using std::filesystem::path;
using Names = std::vector<std::string>;

// These may wait for a lock that another thread holds while it waits for the GIL.
template <class Work>
auto blocking(Work work) {
  return Call().without_gil(work);
}

std::chrono::milliseconds milliseconds(double seconds) {
  constexpr double kLongest = 1e9;
  if (!(seconds >= 0)) throw invalid("{} is not a number of seconds", seconds).error();
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::min(seconds, kLongest)));
}

TensorObject fresh(Tensor tensor) { return Array::make(std::move(tensor), true); }

std::map<std::string, TensorObject> fresh(const TensorMap& tensors) {
  std::map<std::string, TensorObject> objects;
  for (const auto& [name, tensor] : tensors) objects[name] = fresh(tensor);
  return objects;
}

nb::object described(const std::vector<TensorInfo>& tensors) {
  nb::dict infos;
  const nb::object info = from_package("_files", "TensorInfo");
  for (const TensorInfo& tensor : tensors) {
    infos[nb::cast(tensor.name)] = info(tensor.dtype, nb::tuple(nb::cast(tensor.shape)));
  }
  return infos;
}

void bind_workers(nb::module_& module) {
  nb::class_<ConnectOptions>(module, "_SessionOptions")
      .def(
          "__init__",
          [](ConnectOptions* self, const std::optional<path>& token_file,
             const std::optional<path>& credentials, const std::string& job_name, double lease,
             double timeout, std::size_t quota, bool rejoin) {
            new (self) ConnectOptions{token_file.value_or(""),
                                      credentials.value_or(""),
                                      job_name,
                                      milliseconds(lease),
                                      milliseconds(timeout),
                                      quota,
                                      rejoin};
          },
          "token_file"_a.none(), "credentials"_a.none(), "job_name"_a, "lease"_a, "timeout"_a,
          "quota"_a, "rejoin"_a);

  nb::class_<Cluster>(module, "_Sessions")
      .def("devices", &Cluster::devices)
      .def("gpus", &Cluster::gpus)
      .def("draining",
           [](const Cluster& self) {
             const nb::object make = from_package("_cluster", "Drain");
             nb::list drains;
             for (const auto& [address, devices, time_left] : self.draining()) {
               std::optional<double> seconds;
               if (time_left) seconds = std::chrono::duration<double>(*time_left).count();
               drains.append(make(address, devices, seconds));
             }
             return drains;
           })
      .def("add",
           [](const Cluster& self, const std::string& address) {
             return blocking([&] { return self.add(address); });
           })
      .def("remove", [](const Cluster& self,
                        const std::string& address) { blocking([&] { self.remove(address); }); })
      .def("lookup",
           [](const Cluster& self, const std::string& name) {
             return fresh(blocking([&] { return self.lookup(name); }));
           })
      .def("sync", [](const Cluster& self) { blocking([&] { self.sync(); }); })
      .def("close", [](const Cluster& self) { blocking([&] { self.close(); }); })
      .def("abandon", [](const Cluster& self) { blocking([&] { self.abandon(); }); });

  module.def("_open_sessions", [](const Names& addresses, const ConnectOptions& options) {
    return blocking([&] { return connect(addresses, options); });
  });
  module.def(
      "_start_workers",
      [](std::size_t count, std::size_t threads, std::size_t memory,
         const std::optional<path>& data_dir, bool tcp, const path& program, const Names& arguments,
         const ConnectOptions& session) {
        const LaunchOptions options{threads,   memory, data_dir.value_or(""), tcp, program,
                                    arguments, session};
        return blocking([&] { return launch(count, options); });
      },
      "count"_a, "threads"_a, "memory"_a, "data_dir"_a.none(), "tcp"_a, "program"_a, "arguments"_a,
      "session"_a);
  module.def("_parse_bytes",
             [](const std::string& text) { return parse_bytes(text).value_or_throw(); });

  nb::class_<Scope>(module, "_Chains")
      .def(
          "__init__",
          [](Scope* self, std::optional<double> timeout) {
            timeout ? new (self) Scope(milliseconds(*timeout)) : new (self) Scope();
          },
          "timeout"_a.none())
      .def("cancel", &Scope::cancel)
      .def("sync", [](const Scope& self) { blocking([&] { self.sync(); }); });
}

void bind_device(nb::module_& module) {
  // A method that is a function of _files.py, with the device as the place of the file.
  const auto on_worker = [](const char* name) {
    return [name](nb::handle self, const nb::args& arguments, const nb::kwargs& keywords) {
      return from_package("_files", name)(self, *arguments, **keywords);
    };
  };
  nb::class_<Device>(module, "Device", nb::is_final(),
                     "One device of one worker, as reached through one session. If that session is "
                     "lost, so is the device: Cluster.add() gives new ones.")
      .def_prop_ro("name", &Device::name, "Such as \"cpu:0\".")
      .def_prop_ro("description", &Device::description, "The hardware, for people.")
      .def_prop_ro("address", &Device::address, "Where the worker was dialled.")
      .def_prop_ro("worker", &Device::worker, "The worker's name in errors.")
      .def_prop_ro("alive", &Device::alive, "False once the worker is lost, or the session closed.")
      .def_prop_ro(
          "custom_ops",
          [](const Device& self) {
            nb::typed<nb::dict, nb::str, nb::str> summaries;
            for (const CustomOpInfo& op : self.custom_ops())
              summaries[op.name.c_str()] = op.summary;
            return summaries;
          },
          "What each op of the worker's plugins does, by its name for custom_op().")
      .def(
          "__eq__",
          [](const Device& self, nb::handle other) {
            return nb::isinstance<Device>(other) && self == nb::cast<const Device&>(other);
          },
          nb::arg().none())
      .def("__hash__",
           [](const Device& self) { return std::hash<std::string>()(self.address()) / 2; })
      .def("__repr__",
           [](const Device& self) { return fmt::format("<{} of {}>", self.name(), self.worker()); })
      .def("__deepcopy__", [](const Device& self, nb::handle /*memo*/) { return self; })
      .def(
          "lookup",
          [](const Device& self, const std::string& name) {
            const Call call;
            return fresh(self.lookup(name));
          },
          "name"_a,
          "What any client has published here. If nothing, the tensor fails with NotFoundError.")
      .def(
          "unpublish",
          [](const Device& self, const std::string& name) {
            const Call call;
            return AnyFuture(self.unpublish(name));
          },
          "name"_a, nb::sig("def unpublish(self, name: str) -> Future[None]"),
          "Withdraws the name. Tensors that were looked up stay valid.")
      .def(
          "load", on_worker("load_on_worker"),
          nb::sig(
              "def load(self, path: opchain._types.PathLike, names: str | "
              "collections.abc.Sequence[str] | None = None, *, index: object = ...) -> typing.Any"),
          "As opchain.load(), below the worker's data_dir. The data never passes through the "
          "client.")
      .def(
          "load_header",
          [](const Device& self, const path& file) {
            const Call call;
            return AnyFuture(self.load_header(file), described).result({});
          },
          "path"_a,
          nb::sig("def load_header(self, path: opchain._types.PathLike) -> dict[str, "
                  "opchain._files.TensorInfo]"),
          "As opchain.load_header(), below the worker's data_dir.")
      .def("save", on_worker("save_on_worker"),
           nb::sig("def save(self, path: opchain._types.PathLike, tensors: opchain._types.Saved) "
                   "-> None"),
           "As opchain.save(), below the worker's data_dir.")
      .def("save_async", on_worker("start_saving"),
           nb::sig("def save_async(self, path: opchain._types.PathLike, tensors: "
                   "opchain._types.Saved) -> Future[None]"),
           "As opchain.save_async(), below the worker's data_dir.");
}

// `remote` says whether the file is on the device's worker.
void bind_files(nb::module_& module) {
  module.def(
      "_load_one",
      [](const path& file, const Device& device, bool remote, const std::string& name,
         nb::handle key) {
        const LoadOptions options{name, basic_index(key)};
        return fresh(blocking(
            [&] { return remote ? device.load(file, options) : load(file, device, options); }));
      },
      "path"_a, "device"_a, "remote"_a, "name"_a, "index"_a.none());
  module.def(
      "_load_many", [](const path& file, const Device& device, bool remote, const Names& names) {
        return fresh(blocking([&] {
          return remote ? device.load_tensors(file, names) : load_tensors(file, device, names);
        }));
      });
  module.def(
      "_read_header",
      [](const path& file) { return described(blocking([&] { return load_header(file); })); },
      nb::sig("def _read_header(path: opchain._types.PathLike, /) -> dict[str, "
              "opchain._files.TensorInfo]"));
  module.def(
      "_write",
      [](const std::optional<Device>& worker, const path& file,
         const std::map<std::string, nb::object>& given) {
        Call call;
        for (const auto& [name, object] : given) call.see(object);
        TensorMap tensors;
        for (const auto& [name, object] : given) tensors[name] = call.tensor(object);
        return AnyFuture(worker ? worker->save_async(file, tensors) : save_async(file, tensors));
      },
      "worker"_a.none(), "path"_a, "tensors"_a,
      nb::sig("def _write(worker: Device | None, path: opchain._types.PathLike, tensors: "
              "collections.abc.Mapping[str, object]) -> Future[None]"));
  module.def(
      "publish",
      [](const std::string& name, TensorLike x) {
        Call call;
        return AnyFuture(publish(name, call.tensor(x.object)));
      },
      "name"_a, "x"_a,
      nb::sig("def publish(name: str, x: opchain._types.TensorLike) -> Future[None]"),
      "Names the tensor's present values on its worker, for all clients. They outlive this "
      "session, "
      "until they are unpublished or the worker exits.");
}

}  // namespace

void bind_cluster(nb::module_& module) {
  bind_device(module);
  bind_workers(module);
  bind_files(module);
}

}  // namespace opchain::python
