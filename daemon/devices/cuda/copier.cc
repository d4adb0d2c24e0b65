// A GPU's copies: to and from pinned memory, to other GPUs, and through windows.
#include "core/limits.h"
#include "core/task_threads.h"
#include "daemon/devices/cuda/side_stream.h"
#include "daemon/devices/cuda/window.h"

namespace opchain::daemon::cuda {
namespace {

// Windows count against no session, so they must fit in what the memory limit leaves of the GPU.
constexpr std::size_t kMaxWindows = 8;

class GpuCopier final : public Copier {
 public:
  explicit GpuCopier(Gpu& gpu) : gpu_(gpu), context_(context_of(gpu)) {}

  std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) override {
    // Mapped, so that a kernel can pack a strided tensor straight into it.
    constexpr unsigned kFlags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
    void* data = nullptr;
    const CUresult result = context_.enter().cuMemHostAlloc(&data, bytes, kFlags);
    if (!context_.check(result, "cuMemHostAlloc").ok()) return nullptr;
    return {static_cast<std::byte*>(data),
            [&context = context_](std::byte* pinned) { context.enter().cuMemFreeHost(pinned); }};
  }

  void to_host(const TensorView& source, std::int64_t first, std::int64_t count, std::byte* pinned,
               Event& done) override {
    enqueue(to_host_, done,
            [&](SideStream& stream) { return stream.pack(source, first, count, pinned); });
  }

  void to_device(std::span<const std::byte> pinned, std::byte* destination, Event& done) override {
    enqueue(to_device_, done, [&](SideStream& stream) {
      return context_.check(
          context_.enter().cuMemcpyAsync(address(destination), address(pinned.data()),
                                         pinned.size(), stream.handle()),
          "cuMemcpyAsync");
    });
  }

  std::string identity() const override { return context_.properties().uuid; }

  void across(const TensorView& source, std::int64_t first, std::int64_t count, Copier& target,
              std::byte* destination, Event& done) override {
    const auto* const peer = dynamic_cast<const GpuCopier*>(&target);
    if (peer == nullptr) return Copier::across(source, first, count, target, destination, done);
    enqueue(across_, done, [&](SideStream& stream) {
      if (peer == this) return stream.pack(source, first, count, destination);
      return send(stream, source, first, count, peer->context_, destination);
    });
  }

  std::unique_ptr<Window> make_window(Event& cleared) override {
    if (lent_ >= kMaxWindows) return nullptr;
    auto window = std::make_unique<GpuWindow>(*this, nullptr, true);
    mapper_.submit([this, &window = *window, &cleared] { furnish(window, cleared); });
    return window;
  }

  bool reaches(const std::string& identity) override {
    if (identity == context_.properties().uuid) return true;
    const Driver& driver = context_.enter();
    int count = 0;
    if (driver.cuDeviceGetCount(&count) != CUDA_SUCCESS) return false;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      CUdevice other = 0;
      CUuuid uuid = {};
      if (driver.cuDeviceGet(&other, ordinal) != CUDA_SUCCESS ||
          driver.cuDeviceGetUuid(&uuid, other) != CUDA_SUCCESS ||
          identity != std::string_view(uuid.bytes, sizeof uuid.bytes)) {
        continue;
      }
      int can = 0;
      const CUresult result =
          driver.cuDeviceCanAccessPeer(&can, context_.properties().device, other);
      return result == CUDA_SUCCESS && can != 0;
    }
    return false;
  }

  std::unique_ptr<Window> map_window(int descriptor) override {
    Result<std::shared_ptr<Region>> region = Region::import(context_, descriptor);
    if (!region.ok()) return nullptr;
    return std::make_unique<GpuWindow>(*this, std::move(*region), false);
  }

 private:
  class GpuWindow final : public Window {
   public:
    GpuWindow(GpuCopier& copier, std::shared_ptr<Region> region, bool is_own)
        : copier_(copier), region_(std::move(region)), is_own_(is_own) {
      copier_.lent_ += is_own_;
    }
    ~GpuWindow() override {
      copier_.mapper_.submit(
          [region = std::move(region_), &lent = copier_.lent_, is_own = is_own_]() mutable {
            region = nullptr;
            lent -= is_own;
          });
    }

    void place(std::shared_ptr<Region> region) { region_ = std::move(region); }
    std::byte* data() const override { return region_->data(); }
    int share() const override { return region_->share(); }

   private:
    GpuCopier& copier_;
    std::shared_ptr<Region> region_;
    const bool is_own_;
  };

  // On the mapper's thread.
  void furnish(GpuWindow& window, Event& cleared) {
    Result<std::shared_ptr<Region>> region = Region::create(context_, Sharing::kShareable);
    if (!region.ok()) return cleared.signal(region.status());
    window.place(std::move(*region));
    std::unique_ptr<SideStream> own;
    enqueue(own, cleared, [&](SideStream& stream) {
      return context_.check(
          context_.enter().cuMemsetD8Async(address(window.data()), 0, Limits::kIpcWindowBytes,
                                           stream.handle()),
          "cuMemsetD8Async");
    });
  }

  template <class Work>
  void enqueue(std::unique_ptr<SideStream>& stream, Event& done, const Work& work) {
    if (stream == nullptr) {
      Result<std::unique_ptr<SideStream>> made = SideStream::make(gpu_);
      if (!made.ok()) return done.signal(made.status());
      stream = std::move(*made);
    }
    // Work that fails may have begun, and uses its memory until the stream has caught up.
    stream->when_done([&done, begun = work(*stream)](Status ending) {
      done.signal(begun.ok() ? std::move(ending) : Status(begun));
    });
  }

  // The driver stages a peer copy by itself if the two GPUs have no direct way to each other.
  Status send(SideStream& stream, const TensorView& source, std::int64_t first, std::int64_t count,
              const Context& peer, std::byte* destination) {
    const std::size_t item = item_size(source.dtype);
    const auto send_bytes = [&](const std::byte* from, std::int64_t at, std::int64_t elements) {
      return context_.check(context_.enter().cuMemcpyPeerAsync(
                                address(destination + (at * item)), peer.handle(), address(from),
                                context_.handle(), elements * item, stream.handle()),
                            "cuMemcpyPeerAsync");
    };
    if (source.dense()) return send_bytes(source.data + (first * item), 0, count);

    if (scratch_ == nullptr) {
      Result<std::shared_ptr<Region>> region = Region::create(context_, Sharing::kPrivate);
      if (!region.ok()) return region.status();
      scratch_ = std::move(*region);
    }
    const auto fit = static_cast<std::int64_t>(Limits::kIpcWindowBytes / item);
    for (std::int64_t at = 0; at < count; at += fit) {
      const std::int64_t piece = std::min(fit, count - at);
      OPCHAIN_RETURN_IF_FAILED(stream.pack(source, first + at, piece, scratch_->data()));
      OPCHAIN_RETURN_IF_FAILED(send_bytes(scratch_->data(), at, piece));
    }
    return {};
  }

  Gpu& gpu_;
  Context& context_;
  // A GPU has a copy engine for each direction.
  std::unique_ptr<SideStream> to_host_;
  std::unique_ptr<SideStream> to_device_;
  std::unique_ptr<SideStream> across_;
  // Only `across_` uses it, whose order keeps its pieces apart.
  std::shared_ptr<Region> scratch_;
  std::atomic<std::size_t> lent_ = 0;
  // Mapping and unmapping may wait for the GPU, which no loop must.
  TaskThreads mapper_{1};
};

}  // namespace

std::unique_ptr<Copier> make_copier(Gpu& gpu) { return std::make_unique<GpuCopier>(gpu); }

}  // namespace opchain::daemon::cuda
