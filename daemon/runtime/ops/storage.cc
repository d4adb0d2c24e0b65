// The ops whose tensors outlive a session: under a published name, or in a file.
#include "core/text.h"
#include "daemon/runtime/ops/file_pieces.h"
#include "daemon/runtime/ops/launch.h"
#include "daemon/runtime/ops/session_ops.h"
#include "daemon/runtime/ops/side_effects.h"
#include "daemon/runtime/worker.h"

namespace opchain::daemon {
namespace {

// Runs `work(folder)` off the loop, as the disk may take any time.
template <class Work>
void start_on_disk(Op& op, Completion& completion, const Work& work) {
  Worker& worker = op.session.worker();
  if (const Folder* const folder = worker.data()) {
    worker.background().submit([&completion, work, folder] { completion.signal(work(*folder)); });
  } else {
    completion.signal(
        failure(ErrorCode::kPermissionDenied, "the worker has no data_dir, so it uses no files"));
  }
}

template <class Work>
auto on_disk(Op& op, Completion& completion, const Work& work) {
  start_on_disk(op, completion, std::cref(work));
  return completion.wait(Wait::kDisk);
}

Status write_tensor(TensorWriter& writer, const TensorView& view, const Op& op) {
  const auto item = static_cast<std::int64_t>(item_size(view.dtype));
  const std::int64_t step = static_cast<std::int64_t>(Limits::kChunkBytes) / item;
  std::vector<std::byte> scratch(view.dense() ? 0 : Limits::kChunkBytes);
  for (std::int64_t first = 0; first < view.size(); first += step) {
    if (op.stopped()) return failure(ErrorCode::kCancelled, "stopped");
    const std::int64_t count = std::min(step, view.size() - first);
    if (!scratch.empty()) copy_elements(view, first, count, scratch.data());
    const std::byte* const data = scratch.empty() ? view.data + (first * item) : scratch.data();
    OPCHAIN_RETURN_IF_FAILED(writer.append({data, static_cast<std::size_t>(count * item)}));
  }
  return {};
}

// The name of an op's n-th tensor in its file.
std::string name_of(const Attributes& attributes, std::size_t n) {
  return attributes.names.empty() ? std::string() : attributes.names[n];
}

Status check_names(const Attributes& attributes, std::size_t tensors) {
  const std::size_t names = attributes.names.size();
  if (names == tensors || (names == 0 && tensors == 1)) return {};
  return invalid("it has {} names for {} tensors", names, tensors);
}

// `devices` has each tensor's.
void start_saving_from(Op& op, const Attributes& attributes, const Views& tensors,
                       const std::vector<std::uint32_t>& devices, Completion& saved) {
  start_on_disk(op, saved, [&op, &attributes, tensors, devices](const Folder& folder) -> Status {
    OPCHAIN_RETURN_IF_FAILED(check_names(attributes, tensors.size()));
    std::vector<TensorInfo> infos;
    for (const TensorView* view : tensors) {
      infos.push_back(view->info(name_of(attributes, infos.size())));
    }
    const auto writer = folder.create(attributes.path, infos);
    if (!writer.ok()) return writer.status();
    const Worker& worker = op.session.worker();
    for (std::size_t n = 0; n < tensors.size(); ++n) {
      OPCHAIN_RETURN_IF_FAILED(
          worker.places()[devices[n]].on_host
              ? write_tensor(**writer, *tensors[n], op)
              : save_in_pieces(worker.peers(), devices[n], *tensors[n], **writer, op.abandoned));
    }
    return (*writer)->commit();
  });
}

}  // namespace

Status publish(Op& op, const std::string& name, HeldTensor value) {
  return op.session.worker().publish(name, std::move(value), op.session.options());
}

Activity run_publish(Op& op) { return publish(op, op.attributes().name, op.inputs[0]->value); }

Activity run_lookup(Op& op) {
  const Result<const Publication*> found = op.session.worker().lookup(op.attributes().name);
  if (!found.ok()) return found.status();
  const HeldTensor& value = (*found)->value;
  if (value.device != op.device) {
    return failure(ErrorCode::kNotFound, "{} is published on device {}, not {}",
                   quote(op.attributes().name), value.device, op.device);
  }
  op.outputs[0]->share(value);
  return Status();
}

Activity run_remove(Op& op) {
  return op.session.worker().unpublish(op.attributes().name, op.session.options().caller);
}

Activity run_header(Op& op) {
  std::vector<TensorInfo>& specs = op.ensure_extras().outcome.specs;
  const auto read_header = [&](const Folder& folder) {
    const auto reader = folder.open(op.attributes().path);
    if (reader.ok()) specs = (*reader)->tensors();
    return reader.status();
  };
  Completion read(op);
  co_await on_disk(op, read, read_header);
  co_return read.status();
}

Activity run_load(Op& op) {
  if (Status status = check_names(op.attributes(), op.outputs.size()); !status.ok())
    co_return status;
  const Attributes& attributes = op.attributes();

  std::unique_ptr<TensorReader> reader;
  std::vector<std::pair<std::size_t, TensorSpec>> parts;
  const auto read_header = [&](const Folder& folder) -> Status {
    auto opened = folder.open(attributes.path);
    if (!opened.ok()) return opened.status();
    reader = std::move(*opened);
    for (std::size_t n = 0; n < op.outputs.size(); ++n) {
      const Result<std::size_t> tensor = reader->find(name_of(attributes, n));
      if (!tensor.ok()) return tensor.status();
      const Result<TensorSpec> spec = reader->spec(*tensor, attributes.index);
      if (!spec.ok()) return spec.status();
      parts.emplace_back(*tensor, *spec);
    }
    return {};
  };
  Completion header(op);
  co_await on_disk(op, header, read_header);
  if (!header.status().ok()) co_return header.status();

  for (std::size_t n = 0; n < parts.size(); ++n) op.outputs[n]->describe(parts[n].second);
  for (std::size_t n = 0; n < parts.size(); ++n) {
    Result<Ref<Storage>> storage = co_await Reservation(op, parts[n].second.bytes());
    if (!storage.ok()) co_return storage.status();
    op.outputs[n]->place(std::move(*storage));
  }

  const auto read_data = [&](const Folder& /*folder*/) -> Status {
    for (std::size_t n = 0; n < parts.size(); ++n) {
      std::byte* const out = op.outputs[n]->value.view.data;
      const std::size_t tensor = parts[n].first;
      OPCHAIN_RETURN_IF_FAILED(
          on_host(op) ? reader->read(tensor, attributes.index, out, op.abandoned)
                      : load_in_pieces(op.session.worker().peers(), *reader, tensor,
                                       attributes.index, op.device, out, op.abandoned));
    }
    return {};
  };
  Completion data(op);
  co_await on_disk(op, data, read_data);
  co_return data.status();
}

void start_saving(Op& op, const Attributes& attributes, const Views& tensors, Completion& saved) {
  start_saving_from(op, attributes, tensors, std::vector(tensors.size(), op.device), saved);
}

Activity run_save(Op& op) {
  std::vector<std::uint32_t> devices;
  devices.reserve(op.inputs.size());
  for (const Ref<Object>& input : op.inputs) devices.push_back(input->value.device);
  Completion saved(op);
  start_saving_from(op, op.attributes(), views_of(op), devices, saved);
  co_await saved.wait(Wait::kDisk);
  co_return saved.status();
}

}  // namespace opchain::daemon
