// From a worker to the client: a tensor's spec, or its elements.
#include "client/src/apply.h"
#include "client/src/chain_owner.h"
#include "client/src/exports.h"
#include "client/src/graph/trace.h"
#include "client/src/link.h"

namespace opchain {
namespace detail {
namespace {

Result<TensorSpec> only_spec(const Answer& answer) {
  if (!answer.status.ok()) return answer.status;
  if (answer.specs.size() != 1) return failure(ErrorCode::kInternal, "the worker sent no spec");
  return TensorSpec::of(answer.specs[0]);
}

Status begin(Receiver& receiver, const TensorSpec& spec) {
  try {
    receiver.begin(spec.dtype, spec.shape);
    return {};
  } catch (const Error& error) {
    return Status(error);
  } catch (const std::exception&) {
    return failure(ErrorCode::kOutOfMemory, "fetch: the client has no room for {}",
                   to_string(spec));
  }
}

Reply into(std::shared_ptr<FutureState> future, Receiver& receiver) {
  return [future = std::move(future), &receiver](const Answer& answer) {
    const Result<TensorSpec> spec = only_spec(answer);
    const Status status = spec.ok() ? begin(receiver, *spec) : spec.status();
    if (status.ok() && !answer.data.empty()) receiver.append(std::as_bytes(std::span(answer.data)));
    resolve(*future, status);
  };
}

// The data comes beside the stream, and doesn't hold that up.
void fetch_beside(TensorState& tensor, std::shared_ptr<FutureState> future, Receiver& receiver) {
  auto exported = [future = std::move(future), &receiver, scope = ChainOwner::current().ending()](
                      Result<std::shared_ptr<TensorState>> held) {
    const Status status = held.ok() ? begin(receiver, (*held)->spec) : held.status();
    if (!status.ok()) return resolve(*future, status);
    Link& link = *(*held)->link;
    future->total_bytes = (*held)->spec.bytes();
    link.download({
        .source = std::move(*held),
        .end = future->total_bytes,
        .receive = std::bind_front(&Receiver::append, &receiver),
        .done = [future](const Status& ending) { resolve(*future, ending); },
        .scope = scope,
        .destination = receiver.destination(),
        .adopt = receiver.adopter(),
        .moved_bytes = &future->moved_bytes,
    });
  };
  start_export(tensor, {.name = {}, .order = Issue::Order::kAlone}, std::move(exported));
}

struct SpanReceiver final : FutureValue<void>, Receiver {
  SpanReceiver(std::shared_ptr<Context> context, DType dtype, std::span<std::byte> out)
      : FutureValue(std::move(context)), wanted(dtype), out(out) {}

  void begin(DType dtype, std::span<const std::int64_t> shape) override {
    require_dtype(dtype, wanted);
    const std::size_t count = element_count(shape);
    const std::size_t room = out.size() / item_size(dtype);
    if (count != room) {
      throw invalid("fetch: the tensor has {} elements, and its destination {}", count, room)
          .error();
    }
  }
  void append(std::span<const std::byte> bytes) override {
    std::memcpy(out.data(), bytes.data(), bytes.size());
    out = out.subspan(bytes.size());
  }
  std::byte* destination() override { return out.data(); }

  DType wanted;
  std::span<std::byte> out;
};

// For a HostTensor or a HostView.
template <class Host>
struct HostReceiver final : FutureValue<Host>, Receiver {
  using FutureValue<Host>::FutureValue;

  void begin(DType dtype, std::span<const std::int64_t> shape) override {
    const std::size_t bytes = element_count(shape) * item_size(dtype);
    const std::shared_ptr<std::byte> data = this->context()->host_memory->allocate(bytes);
    next = data.get();
    this->value = Host{dtype, {shape.begin(), shape.end()}, data};
  }
  void append(std::span<const std::byte> bytes) override {
    std::memcpy(next, bytes.data(), bytes.size());
    next += bytes.size();
  }
  std::byte* destination() override { return next; }
  Adopter adopter() override {
    if constexpr (std::same_as<Host, HostView>) {
      return [this](std::shared_ptr<const std::byte> data) {
        std::get<1>(this->value).data = std::move(data);
      };
    }
    return nullptr;
  }

  std::byte* next = nullptr;
};

}  // namespace

const TensorSpec& spec_of(const Tensor& tensor) {
  const std::shared_ptr<TensorState>& state = Access::state(tensor);
  if (state->known_spec() != nullptr) return state->spec;
  auto future = std::make_shared<FutureValue<void>>(state->link->context());
  TensorState* const input = state.get();
  submit(*state->link, {.name = "describe",
                        .device = state->device,
                        .inputs = {&input, 1},
                        .order = Issue::Order::kAlone,
                        .reply =
                            [input = state, future](const Answer& answer) {
                              const Result<TensorSpec> spec = only_spec(answer);
                              if (spec.ok()) input->link->describe(*input, *spec);
                              resolve(*future, spec.status());
                            },
                        .urgent = true});
  Future<void>(future).get();
  return state->spec;
}

void require_dtype(DType actual, DType wanted) {
  if (actual == wanted) return;
  throw invalid("fetch: the tensor is {}, not {}; convert it with astype()", to_string(actual),
                to_string(wanted))
      .error();
}

bool try_fetch_inline(TensorState& tensor, Issue how, Reply done) {
  Link& link = *tensor.link;
  if (tensor.known_spec() == nullptr) return false;
  const std::size_t bytes = tensor.spec.bytes();
  if (bytes > Limits::kChunkBytes || !link.reserve_inline_bytes(bytes)) return false;
  TensorState* const input = &tensor;
  how.name = "fetch";
  how.device = tensor.device;
  how.inputs = {&input, 1};
  how.urgent = true;
  how.reply = [&link, bytes, done = std::move(done)](Answer answer) {
    link.release_inline_bytes(bytes);
    const Result<TensorSpec> spec = only_spec(answer);
    answer.status = spec.status();
    if (spec.ok() && (spec->bytes() != bytes || answer.data.size() != bytes)) {
      answer.status = failure(ErrorCode::kInternal, "the worker sent the wrong number of bytes");
    }
    done(std::move(answer));
  };
  try {
    submit(link, std::move(how));
  } catch (...) {
    link.release_inline_bytes(bytes);
    throw;
  }
  return true;
}

void start_export(TensorState& tensor, Issue how, Exported done) {
  auto held = std::make_shared<TensorState>(tensor.link, tensor.device);
  TensorState* const input = &tensor;
  TensorState* const output = held.get();
  how.name = "export";
  how.device = tensor.device;
  how.inputs = {&input, 1};
  how.outputs = {&output, 1};
  how.urgent = true;
  how.reply = [held = std::move(held), done = std::move(done)](const Answer& answer) mutable {
    const Result<TensorSpec> spec = only_spec(answer);
    if (!spec.ok()) return done(spec.status());
    held->describe(*spec);
    done(std::move(held));
  };
  submit(*tensor.link, std::move(how));
}

}  // namespace detail

using detail::Access;

DType Tensor::dtype() const { return detail::spec_of(*this).dtype; }
Shape Tensor::shape() const { return detail::spec_of(*this).info().shape; }
std::size_t Tensor::ndim() const { return detail::spec_of(*this).shape.size(); }
std::int64_t Tensor::size() const { return detail::spec_of(*this).size(); }

const std::shared_ptr<detail::Context>& Tensor::context() const {
  detail::refuse_while_tracing("read a tensor's value (return it, or use cond or while_loop)");
  return Access::real(*this)->link->context();
}

void Tensor::start_fetch(std::optional<DType> dtype, std::shared_ptr<detail::FutureState> future,
                         detail::Receiver& receiver) const {
  const TensorSpec* const spec = state_->known_spec();
  if (spec != nullptr && dtype) detail::require_dtype(spec->dtype, *dtype);
  if (!detail::try_fetch_inline(*state_, {.name = {}, .order = detail::Issue::Order::kAlone},
                                detail::into(future, receiver))) {
    detail::fetch_beside(*state_, std::move(future), receiver);
  }
}

Future<HostTensor> Tensor::fetch() const {
  auto receiver = std::make_shared<detail::HostReceiver<HostTensor>>(context());
  start_fetch(std::nullopt, receiver, *receiver);
  return Future<HostTensor>(std::move(receiver));
}

Future<HostView> Tensor::fetch_view() const {
  auto receiver = std::make_shared<detail::HostReceiver<HostView>>(context());
  start_fetch(std::nullopt, receiver, *receiver);
  return Future<HostView>(std::move(receiver));
}

Future<void> Tensor::fetch_into(DType dtype, std::span<std::byte> out) const {
  auto receiver = std::make_shared<detail::SpanReceiver>(context(), dtype, out);
  if (const TensorSpec* const spec = state_->known_spec()) {
    receiver->begin(spec->dtype, spec->shape);
  }
  start_fetch(dtype, receiver, *receiver);
  return Future<void>(std::move(receiver));
}

}  // namespace opchain
