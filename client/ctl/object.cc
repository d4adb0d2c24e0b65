// opchainctl object inspect|get|put|remove
#include <opchain/cluster.h>
#include <opchain/files.h>

#include <algorithm>

#include "client/ctl/commands.h"
#include "client/ctl/deferred_signals.h"
#include "client/ctl/records.h"
#include "client/ctl/workers.h"
#include "core/files/tensor_files.h"
#include "core/limits.h"
#include "core/text.h"
#include "proto/convert.h"

namespace opchain::ctl {
namespace {

v1::ObjectName published(const std::string& name) {
  if (name.empty() || name.size() > Limits::kMaxNameBytes || !is_utf8(name)) {
    throw invalid("{} is not a name: a name is 1 to {} bytes of UTF-8", quote(name),
                  Limits::kMaxNameBytes)
        .error();
  }
  v1::ObjectName object;
  object.set_name(name);
  return object;
}

v1::ObjectName identify(const ObjectOptions& options) {
  if (options.session == 0) {
    if (!options.name.empty()) return published(options.name);
    throw Error(ErrorCode::kInvalidArgument, "give a published NAME, or --session and --id");
  }
  v1::ObjectName object;
  object.set_session(options.session);
  object.set_id(options.id);
  return object;
}

std::string in_words(const v1::ObjectName& object) {
  if (!object.name().empty()) return quote(object.name());
  return fmt::format("object {} of session {}", object.id(), object.session());
}

std::string in_words(const TensorSpec& spec) {
  return fmt::format("{}, {}", to_string(spec), format_bytes(spec.bytes()));
}

Record describe_copy(Field address, const v1::ObjectName& object, const TensorSpec& spec,
                     const std::string& path) {
  return Record{std::move(address)} + describe(object) + describe(&spec) +
         Record{{"bytes", "", bytes_value(spec.bytes())}, {"file", "", text_value(path)}};
}

// One chunk is in memory at a time, so an object may be larger than this machine.
TensorSpec download(const AdminClient& worker, const v1::ObjectName& object,
                    const std::string& path, const std::string& tensor_name) try {
  const DeferredSignals signals;  // Outlives the writer, which removes its unfinished file.
  std::unique_ptr<TensorWriter> writer;
  TensorSpec spec;
  worker.read_object(object, signals.arrived(), [&](const v1::Chunk& chunk) {
    if (!writer) {
      spec = wire::decode(chunk.spec()).value_or_throw();
      const TensorInfo info = spec.info(tensor_name);
      writer = Folder::anywhere()->create(path, {&info, 1}).value_or_throw();
    }
    writer->append(std::as_bytes(std::span(chunk.data()))).throw_if_failed();
  });
  if (!writer) throw Error(ErrorCode::kInternal, "the worker sent nothing");
  writer->commit().throw_if_failed();
  return spec;
} catch (const Error& error) {
  if (error.op().empty()) throw;
  // The code of the op's failure would mislead: it is neither a usage error nor a lost worker.
  throw Error(ErrorCode::kFailed, fmt::format("{} has failed: {}", in_words(object), error.what()));
}

}  // namespace

void inspect_object(const GlobalOptions& global, const ObjectOptions& object, Printer& printer) {
  const Workers workers(global);
  const AdminClient& worker = workers.only();
  const v1::InspectObjectResponse inspection = worker.inspect_object(identify(object));
  printer.details("object", Record{workers.address_field(worker.address())} + describe(inspection));
}

void get_object(const GlobalOptions& global, const ObjectOptions& object, const FileOptions& file,
                Printer& printer) {
  const Workers workers(global);
  const AdminClient& worker = workers.only();
  const v1::ObjectName source = identify(object);
  std::string tensor_name = file.tensor;
  if (tensor_name.empty() && file.path.ends_with(".safetensors")) {
    tensor_name = object.name.empty() ? "tensor" : object.name;
  }
  const TensorSpec spec = download(worker, source, file.path, tensor_name);
  printer.summary(
      "object",
      {describe_copy(workers.address_field(worker.address()), source, spec, file.path),
       fmt::format("Saved {} to {}: {}.", in_words(source), quote(file.path), in_words(spec))});
}

void put_object(const GlobalOptions& global, const FileOptions& file, std::string name,
                Printer& printer) {
  const Workers workers(global);
  const AdminClient& worker = workers.only();
  if (name.empty()) name = file.tensor;
  if (name.empty()) name = std::filesystem::path(file.path).stem();
  const v1::ObjectName target = published(name);
  // connect() waits for a worker that may be starting. An operator should hear at once.
  worker.status();

  // The lease limits the worker's silence, and not the length of the upload.
  const Cluster cluster =
      connect({worker.address()},
              {.token_file = global.token_file,
               .credentials = global.credentials,
               .job_name = "opchainctl",
               .lease = std::clamp(global.timeout, Limits::kMinLease, Limits::kMaxLease),
               .connect_timeout = global.timeout});
  const Tensor tensor = load(file.path, cluster.devices().at(0), {.name = file.tensor});
  const Shape shape = tensor.shape();
  const TensorSpec spec{tensor.dtype(), Dims(shape.begin(), shape.end())};
  cluster.sync();
  publish(name, tensor).get();
  cluster.close();
  printer.summary(
      "object",
      {describe_copy(workers.address_field(worker.address()), target, spec, file.path),
       fmt::format("Published {} on {}: {}.", quote(name), worker.address(), in_words(spec))});
}

void remove_object(const GlobalOptions& global, const std::string& name, Printer& printer) {
  const Workers workers(global);
  const AdminClient& worker = workers.only();
  const v1::ObjectName object = published(name);
  worker.remove_object(object);
  printer.summary("object", {Record{workers.address_field(worker.address())} + describe(object),
                             fmt::format("Removed {} from {}.", quote(name), worker.address())});
}

}  // namespace opchain::ctl
