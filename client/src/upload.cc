// From the client's memory to a tensor.
#include <opchain/tensor.h>

#include "client/src/apply.h"
#include "client/src/caller.h"
#include "client/src/chain_owner.h"
#include "client/src/fork.h"
#include "client/src/graph/trace.h"
#include "client/src/link.h"

namespace opchain {

Tensor from_bytes(std::span<const std::byte> bytes, DType dtype, const Shape& shape,
                  const Device& device) {
  const TensorSpec spec{dtype, Dims(shape.begin(), shape.end())};
  if (const Status status = validate(spec); !status.ok()) {
    throw invalid("asarray: {}", status.message()).error();
  }
  if (bytes.size() != spec.bytes()) {
    throw invalid("asarray: {} has {} elements in {} bytes, and {} bytes were given",
                  to_string(spec), spec.size(), spec.bytes(), bytes.size())
        .error();
  }
  return detail::upload(dense_view(spec, const_cast<std::byte*>(bytes.data())), device);
}

namespace detail {
namespace {

// Below this, waiting for the worker to take an upload costs more than a bulk connection saves.
constexpr std::size_t kMinPutBytes = 1 * kMiB;
constexpr std::chrono::milliseconds kPutPatience{1};

// The next chunk of the source, which is put in `gathered` unless it lies in one piece.
std::span<const std::byte> chunk_at(const TensorView& source, std::size_t offset,
                                    std::vector<std::byte>& gathered) {
  const std::size_t size = std::min(source.bytes() - offset, Limits::kChunkBytes);
  if (source.dense()) return {source.data + offset, size};
  const std::size_t item = item_size(source.dtype);
  gathered.resize(size);
  copy_elements(source, offset / item, size / item, gathered.data());
  return gathered;
}

std::shared_ptr<TensorState> begin_upload(const TensorSpec& spec, const Device& device,
                                          std::span<const std::byte> data) {
  std::shared_ptr<TensorState> state = Access::new_state(device);
  state->describe(spec);
  TensorState* const object = state.get();
  const Attributes attributes{.dtype = spec.dtype, .shape = spec.shape};
  submit(*state->link, {.name = "upload",
                        .device = state->device,
                        .outputs = {&object, 1},
                        .attributes = &attributes,
                        .data = data,
                        .urgent = spec.bytes() >= kMinPutBytes});
  return state;
}

void append_all(const TensorView& source, TensorState* upload) {
  constexpr std::size_t kBytesPerCheck = 4 * kMiB;
  const std::size_t bytes = source.bytes();
  std::vector<std::byte> gathered;
  Supervisor* const supervisor = Caller::current().supervisor;
  for (std::size_t offset = 0; offset < bytes; offset += Limits::kChunkBytes) {
    if (supervisor != nullptr && offset % kBytesPerCheck == 0) supervisor->check({offset, bytes});
    submit(*upload->link, {.name = "append",
                           .device = upload->device,
                           .inputs = {&upload, 1},
                           .data = chunk_at(source, offset, gathered)});
  }
}

}  // namespace

Tensor upload(const TensorView& source, const Device& device) {
  const std::size_t bytes = source.bytes();
  if (std::vector<std::byte> gathered; bytes <= Limits::kChunkBytes) {
    return Access::tensor(begin_upload(source, device, chunk_at(source, 0, gathered)));
  }
  // A large upload's first op carries no data, since it keeps its credits until the last arrives.
  std::shared_ptr<TensorState> state = begin_upload(source, device, {});
  Put::Ending ending = Put::Ending::kDeclined;
  if (bytes >= kMinPutBytes) {
    const auto put = std::make_shared<Put>(source, state->id);
    // What fits the chain's credits can be queued behind earlier ops, which the caller then
    // overlaps.
    if (bytes < state->link->session().terms().chain_bytes()) put->start_within = kPutPatience;
    ending = state->link->put(put);
  }
  if (ending == Put::Ending::kBroken) {
    state = nullptr;
    state = begin_upload(source, device, {});
  }
  if (ending != Put::Ending::kDone) append_all(source, state.get());
  return Access::tensor(std::move(state));
}

}  // namespace detail

}  // namespace opchain
