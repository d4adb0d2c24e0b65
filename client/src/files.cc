// Files on the client's disk.
#include <opchain/files.h>

#include <deque>
#include <future>

#include "client/src/caller.h"
#include "client/src/chain_owner.h"
#include "client/src/exports.h"
#include "client/src/fork.h"
#include "client/src/graph/trace.h"
#include "client/src/link.h"
#include "core/files/tensor_files.h"
#include "core/text.h"

namespace opchain {
namespace {

using detail::Access;
using detail::TensorState;

// A tensor to save: held on its worker, or else here already.
struct Source {
  TensorSpec spec;
  std::shared_ptr<TensorState> held = nullptr;
  std::string bytes = {};
};

// A save has four such pieces on their way, whatever the size of the file. Small tensors take up
// less, though each at least a chunk.
constexpr std::size_t kSavePieceBytes = 4 * kMiB;
constexpr std::size_t kSaveWindowBytes = 4 * kSavePieceBytes;

std::unique_ptr<TensorReader> open(const std::filesystem::path& path) {
  return Folder::anywhere()->open(path).value_or_throw();
}

Tensor upload(const TensorReader& reader, std::size_t tensor, const Index& index,
              const Device& device) {
  const TensorSpec spec = reader.spec(tensor, index).value_or_throw();
  const auto data = Access::link(device)->context()->host_memory->allocate(spec.bytes());
  reader.read(tensor, index, data.get(), false).throw_if_failed();
  return from_bytes({data.get(), spec.bytes()}, spec.dtype, spec.info().shape, device);
}

// Appends tensors to a file, and writes each piece while the next are being fetched.
class PieceQueue {
 public:
  PieceQueue(TensorWriter& writer, detail::FutureState& progress)
      : writer_(writer), progress_(progress) {}

  Status add(const Source& source) {
    for (std::size_t offset = 0; offset < source.spec.bytes(); offset += kSavePieceBytes) {
      const std::size_t bytes = std::min(kSavePieceBytes, source.spec.bytes() - offset);
      OPCHAIN_RETURN_IF_FAILED(write_until(kSaveWindowBytes - weight_of(bytes)));
      const auto piece = std::make_shared<Piece>();
      piece->bytes.reserve(bytes);
      queue_.emplace_back(piece, piece->fetched.get_future());
      weight_ += weight_of(bytes);
      if (source.held == nullptr) {
        piece->bytes.append_range(std::as_bytes(std::span(source.bytes)));
        piece->fetched.set_value({});
        continue;
      }
      source.held->link->download({
          .source = source.held,
          .offset = offset,
          .end = offset + bytes,
          .receive = [piece](auto chunk) { piece->bytes.append_range(chunk); },
          .done = [piece](const Status& status) { piece->fetched.set_value(status); },
      });
    }
    return {};
  }

  Status write_until(std::size_t weight_left) {
    for (; weight_ > weight_left; queue_.pop_front()) {
      auto& [piece, fetched] = queue_.front();
      OPCHAIN_RETURN_IF_FAILED(fetched.get());
      OPCHAIN_RETURN_IF_FAILED(writer_.append(piece->bytes));
      progress_.moved_bytes += piece->bytes.size();
      weight_ -= weight_of(piece->bytes.size());
    }
    return {};
  }

 private:
  struct Piece {
    std::vector<std::byte> bytes;
    std::promise<Status> fetched;
  };

  // One that takes a bulk connection counts in full, so that a save opens only a few.
  static std::size_t weight_of(std::size_t bytes) {
    return bytes < Limits::kMinBulkBytes ? Limits::kChunkBytes : kSavePieceBytes;
  }

  TensorWriter& writer_;
  detail::FutureState& progress_;
  std::deque<std::pair<std::shared_ptr<Piece>, std::future<Status>>> queue_;
  std::size_t weight_ = 0;
};

// A save fails once, however many of its exports were skipped.
Status one_of(Status first, Status second, detail::FailureLedger& ledger) {
  if (first.ok()) return second;
  if (first.code() == ErrorCode::kSkipped) std::swap(first, second);
  if (second.code() == ErrorCode::kSkipped) ledger.mark_seen(second.details().id);
  return first;
}

struct Save {
  explicit Save(std::shared_ptr<detail::Context> context) : context(std::move(context)) {}
  ~Save() { context->unsaved_bytes -= inline_bytes; }

  // The ops are on the caller's chains, so a save is skipped just as on a worker.
  void add(const std::string& name, TensorState& tensor) {
    const auto found = std::make_shared<std::promise<Result<Source>>>();
    exports.emplace_back(name, found->get_future());
    const detail::Issue how{.name = {}, .guarded = true};
    const TensorSpec* const spec = tensor.known_spec();
    if (spec != nullptr && spec->bytes() <= Limits::kMinBulkBytes &&
        context->unsaved_bytes + spec->bytes() <= kSavePieceBytes &&
        detail::try_fetch_inline(tensor, how, [found, spec = *spec](detail::Answer answer) {
          if (!answer.status.ok()) return found->set_value(answer.status);
          found->set_value(Source{spec, nullptr, std::move(answer.data)});
        })) {
      inline_bytes += spec->bytes();
      context->unsaved_bytes += spec->bytes();
      return;
    }
    detail::start_export(tensor, how, [found](Result<std::shared_ptr<TensorState>> held) {
      if (!held.ok()) return found->set_value(held.status());
      found->set_value(Source{(*held)->spec, *held});
    });
  }

  Status write(detail::FutureState& progress) {
    std::vector<Source> sources;
    std::vector<TensorInfo> infos;
    Status failed;
    for (auto& [name, exported] : std::exchange(exports, {})) {
      Result<Source> source = exported.get();
      if (!source.ok()) {
        failed = one_of(failed, source.status(), context->failures);
        continue;
      }
      progress.total_bytes += source->spec.bytes();
      infos.push_back(source->spec.info(name));
      sources.push_back(*std::move(source));
    }
    if (!failed.ok()) {
      ErrorDetails details = failed.details();
      details.message = fmt::format("cannot save {}: {}", quote(path.native()), details.message);
      return Status(std::move(details));
    }
    const auto writer = Folder::anywhere()->create(path, infos);
    if (!writer.ok()) return writer.status();
    PieceQueue pieces(**writer, progress);
    for (Source& source : sources) OPCHAIN_RETURN_IF_FAILED(pieces.add(std::exchange(source, {})));
    OPCHAIN_RETURN_IF_FAILED(pieces.write_until(0));
    return (*writer)->commit();
  }

  const std::shared_ptr<detail::Context> context;
  std::filesystem::path path;
  std::vector<std::pair<std::string, std::future<Result<Source>>>> exports;
  // Small tensors come on the stream at once, and wait here for their turn.
  std::size_t inline_bytes = 0;
};

}  // namespace

Tensor load(const std::filesystem::path& path, const Device& device, const LoadOptions& options) {
  const std::unique_ptr<TensorReader> reader = open(path);
  return upload(*reader, reader->find(options.name).value_or_throw(), options.index, device);
}

TensorMap load_tensors(const std::filesystem::path& path, const Device& device,
                       const std::vector<std::string>& names) {
  const std::unique_ptr<TensorReader> reader = open(path);
  std::map<std::string, std::size_t> chosen;
  for (const std::string& name : names) chosen[name] = reader->find(name).value_or_throw();
  for (std::size_t n = 0; names.empty() && n < reader->tensors().size(); ++n) {
    chosen[reader->tensors()[n].name] = n;
  }
  TensorMap tensors;
  for (const auto& [name, tensor] : chosen) tensors[name] = upload(*reader, tensor, {}, device);
  return tensors;
}

std::vector<TensorInfo> load_header(const std::filesystem::path& path) {
  return open(path)->tensors();
}

void save(const std::filesystem::path& path, const Tensor& tensor) {
  save_async(path, tensor).get();
}

void save(const std::filesystem::path& path, const TensorMap& tensors) {
  save_async(path, tensors).get();
}

Future<void> save_async(const std::filesystem::path& path, const Tensor& tensor) {
  return save_async(path, TensorMap{{"", tensor}});
}

Future<void> save_async(const std::filesystem::path& path, const TensorMap& tensors) {
  detail::refuse_if_forked();
  detail::refuse_while_tracing("save to the client's disk");
  const auto context = tensors.empty() ? detail::make_unforkable<detail::Context>()
                                       : Access::real(tensors.begin()->second)->link->context();
  std::unique_lock order(context->save_order, std::try_to_lock);
  if (!order) detail::wait_until([&](Duration timeout) { return order.try_lock_for(timeout); });

  const auto job = std::make_shared<Save>(context);
  job->path = path.empty() ? path : std::filesystem::absolute(path);
  for (const auto& [name, tensor] : tensors) job->add(name, *Access::real(tensor));

  auto future = std::make_shared<detail::FutureValue<void>>(context);
  const std::uint64_t scope = detail::ChainOwner::current().scope();
  context->disk.submit([job, future, scope, claim = context->saves.begin(scope)] {
    Status status = job->write(*future);
    if (!status.ok() && status.code() != ErrorCode::kCancelled) {
      status = detail::identified(status);
      future->context()->failures.report(status, scope);
    }
    resolve(*future, status);
  });
  // No cluster knows of a file without tensors, so none would wait for it.
  if (tensors.empty()) future->wait();
  return Future(std::move(future));
}

}  // namespace opchain
