#include "tests/contract/mirrored_device.h"

#include <deque>
#include <future>
#include <map>

#include "core/limits.h"

namespace opchain::testing {
namespace {

using namespace daemon;

constexpr std::size_t kAlignment = 256;

Status finish(const std::function<std::optional<Status>(Event&)>& begin) {
  struct Ending final : Event {
    // The waiter may destroy this object before set_value() returns.
    void signal(Status status) override { std::promise(std::move(promise)).set_value(status); }
    std::promise<Status> promise;
  } ending;
  std::future<Status> status = ending.promise.get_future();
  const std::optional<Status> ended = begin(ending);
  return ended ? *ended : status.get();
}

// From its lowest element to the end of its highest.
std::span<std::byte> extent_of(const TensorView& view) {
  if (view.size() == 0) return {};
  const auto item = static_cast<std::int64_t>(item_size(view.dtype));
  std::byte* low = view.data;
  std::byte* high = view.data + item;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * item;
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

// The copies of one call's operands.
class Mirrors {
 public:
  Mirrors(Heap& heap, Stream& stream) : heap_(heap), stream_(stream) {}
  ~Mirrors() {
    for (const std::span<std::byte> buffer : buffers_) heap_.release(buffer.data(), buffer.size());
  }

  const TensorView& add(const TensorView& view) {
    const std::span<std::byte> host = extent_of(view);
    std::byte*& copy = copies_[{host.data(), host.size()}];
    if (copy == nullptr) {
      const std::size_t skew = reinterpret_cast<std::uintptr_t>(host.data()) % kAlignment;
      const std::size_t bytes = skew + host.size();
      copy = buffers_.emplace_back(heap_.allocate(bytes), bytes).data() + skew;
      in_pieces(host, [&](std::span<std::byte> piece, std::size_t at, Event& done) {
        return stream_.write({piece, copy + at, wanted_}, done);
      });
    }
    TensorView& mirror = views_.emplace_back(view);
    mirror.data = host.empty() ? copy : copy + (view.data - host.data());
    return mirror;
  }

  void bring_back(const TensorView& view) {
    const std::span<std::byte> host = extent_of(view);
    const TensorView bytes =
        dense_view({DType::kUInt8, {std::ssize(host)}}, copies_.at({host.data(), host.size()}));
    in_pieces(host, [&](std::span<std::byte> piece, std::int64_t at, Event& done) {
      return stream_.read({bytes, at, std::ssize(piece), piece.data(), wanted_}, done);
    });
  }

 private:
  static void in_pieces(std::span<std::byte> host, const auto& copy) {
    constexpr std::size_t kPiece = Limits::kMaxInlineFetchBytes;
    for (std::size_t at = 0; at < host.size(); at += kPiece) {
      const std::span<std::byte> piece = host.subspan(at, std::min(kPiece, host.size() - at));
      finish([&](Event& done) { return copy(piece, at, done); }).throw_if_failed();
    }
  }

  Heap& heap_;
  Stream& stream_;
  const std::atomic<bool> wanted_ = false;
  std::vector<std::span<std::byte>> buffers_;
  // An output that is an input too is so on the device.
  std::map<std::pair<std::byte*, std::size_t>, std::byte*> copies_;
  std::deque<TensorView> views_;
};

// The copies go on another stream than the ops, so the device has to order the two.
class MirroredStream final : public Stream {
 public:
  explicit MirroredStream(Device& device)
      : heap_(device.make_heap(Sharing::kPrivate)),
        ops_(device.make_stream()),
        copies_(device.make_stream()) {}

  std::optional<Status> enqueue(const Call& call, Event& /*done*/) override {
    Mirrors mirrors(*heap_, *copies_);
    std::vector<const TensorView*> inputs;
    inputs.reserve(call.inputs.size());
    for (const TensorView* input : call.inputs) {
      inputs.push_back(input == nullptr ? nullptr : &mirrors.add(*input));
    }
    const Call mirrored{call.op,      call.attributes, inputs, mirrors.add(call.output),
                        call.compute, call.abandoned};
    Status status = finish([&](Event& done) { return ops_->enqueue(mirrored, done); });
    if (status.ok()) mirrors.bring_back(call.output);
    return status;
  }
  std::optional<Status> enqueue(const Fused& /*run*/, Event& /*done*/) override {
    return refusal();
  }
  std::optional<Status> enqueue(const Task& /*task*/, Event& /*done*/) override {
    return refusal();
  }

 private:
  static Status refusal() { return invalid("only single calls are mirrored"); }

  std::unique_ptr<Heap> heap_;
  std::unique_ptr<Stream> ops_;
  std::unique_ptr<Stream> copies_;
};

class MirroredDevice final : public Device {
 public:
  explicit MirroredDevice(std::unique_ptr<Device> inner) : inner_(std::move(inner)) {
    inner_->open().throw_if_failed();
  }

  std::string name() const override { return inner_->name(); }
  std::string description() const override { return inner_->description() + ", mirrored"; }
  KernelCounts kernel_counts() const override { return inner_->kernel_counts(); }
  std::unique_ptr<Heap> make_heap(Sharing sharing) override { return inner_->make_heap(sharing); }
  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<MirroredStream>(*inner_);
  }

 private:
  std::unique_ptr<Device> inner_;
};

}  // namespace

std::unique_ptr<Device> make_mirrored_device(std::unique_ptr<Device> inner) {
  return std::make_unique<MirroredDevice>(std::move(inner));
}

}  // namespace opchain::testing
