// A device's description, and the ops on its worker's files and names.
#include <opchain/device.h>

#include <set>

#include "client/src/apply.h"
#include "client/src/graph/trace.h"
#include "client/src/link.h"

namespace opchain {
namespace {

using detail::require_text;
using detail::side_effect;

// Attributes for a file op, checked to fit in a message.
Attributes in_file(const std::string& path, std::vector<std::string> names = {}) {
  require_text("path", path);
  std::size_t bytes = 0;
  for (const std::string& name : names) {
    require_text("name", name);
    bytes += name.size();
  }
  if (names.size() > Limits::kMaxOperands || bytes > Limits::kMaxMessageBytes / 2) {
    throw failure(ErrorCode::kLimitExceeded,
                  "one call takes at most {} tensors and {} bytes of names", Limits::kMaxOperands,
                  Limits::kMaxMessageBytes / 2)
        .error();
  }
  return {.path = path, .names = std::move(names)};
}

// Issues an op whose outputs' specs only the worker can know.
std::vector<Tensor> obtain(const Device& device, std::string_view op, const Attributes& attributes,
                           std::size_t count) {
  detail::refuse_while_tracing("load or look up a tensor");
  return detail::apply_many({op, op, count, &attributes, &device}, {});
}

}  // namespace

// In a trace the future is done at once, and a failure is left to sync().
Future<void> detail::side_effect(const Device& device, std::string_view op,
                                 const Attributes& attributes, const std::vector<Tensor>& inputs) {
  if (Trace* const trace = Trace::current()) {
    trace->require(op, device);
    trace->add({std::string(op), attributes}, inputs);
    auto recorded = std::make_shared<FutureValue<void>>(Access::link(device)->context());
    resolve(*recorded, Status());
    return Future<void>(std::move(recorded));
  }
  std::vector<TensorState*> states;
  for (const Tensor& input : inputs) {
    require_device(op, *states.emplace_back(Access::real(input).get()), device);
  }
  return submit_for_status(*Access::link(device), {.name = op,
                                                   .device = Access::index(device),
                                                   .inputs = states,
                                                   .attributes = &attributes,
                                                   .guarded = true});
}

const std::string& Device::name() const {
  return link_->session().devices(static_cast<int>(index_)).name();
}
const std::string& Device::description() const {
  return link_->session().devices(static_cast<int>(index_)).description();
}
const std::string& Device::address() const { return link_->address(); }
const std::string& Device::worker() const { return link_->session().worker(); }
bool Device::alive() const { return link_->ended().ok(); }

std::vector<CustomOpInfo> Device::custom_ops() const {
  std::vector<CustomOpInfo> ops;
  for (const v1::CustomOpInfo& op : link_->session().custom_ops()) {
    ops.push_back({op.name(), op.summary(), op.inputs(), op.outputs()});
  }
  return ops;
}

Tensor Device::load(const std::string& path, const LoadOptions& options) const {
  Attributes attributes = in_file(path, {options.name});
  attributes.index = options.index;
  return obtain(*this, "load", attributes, 1)[0];
}

TensorMap Device::load_tensors(const std::string& path, std::vector<std::string> names) const {
  if (names.empty()) {
    for (TensorInfo& info : load_header(path).get()) names.push_back(std::move(info.name));
  }
  const std::set<std::string> distinct(names.begin(), names.end());
  if (distinct.empty()) return {};
  const Attributes attributes = in_file(path, {distinct.begin(), distinct.end()});
  TensorMap tensors;
  for (Tensor& tensor : obtain(*this, "load", attributes, distinct.size())) {
    tensors.emplace(attributes.names[tensors.size()], std::move(tensor));
  }
  return tensors;
}

Future<std::vector<TensorInfo>> Device::load_header(const std::string& path) const {
  const Attributes attributes = in_file(path);
  auto future = std::make_shared<detail::FutureValue<std::vector<TensorInfo>>>(link_->context());
  const auto reply = [future](detail::Answer answer) {
    future->value = std::move(answer.specs);
    resolve(*future, answer.status);
  };
  detail::submit(*link_, {.name = "header",
                          .device = index_,
                          .attributes = &attributes,
                          .reply = reply,
                          .urgent = true});
  return Future(std::move(future));
}

void Device::save(const std::string& path, const Tensor& tensor) const {
  save_async(path, tensor).get();
}

void Device::save(const std::string& path, const TensorMap& tensors) const {
  save_async(path, tensors).get();
}

Future<void> Device::save_async(const std::string& path, const Tensor& tensor) const {
  return save_async(path, TensorMap{{"", tensor}});
}

Future<void> Device::save_async(const std::string& path, const TensorMap& tensors) const {
  std::vector<std::string> names;
  std::vector<Tensor> inputs;
  for (const auto& [name, tensor] : tensors) {
    names.push_back(name);
    inputs.push_back(tensor);
  }
  return side_effect(*this, "save", in_file(path, std::move(names)), inputs);
}

Tensor Device::lookup(const std::string& name) const {
  require_text("name", name);
  return obtain(*this, "lookup", {.name = name}, 1)[0];
}

Future<void> Device::unpublish(const std::string& name) const {
  require_text("name", name);
  return side_effect(*this, "remove", {.name = name}, {});
}

}  // namespace opchain
