// A libnccl.so.2 for simulated GPUs, with non-blocking communicators only. Ranks write each other
// files, in a folder that the unique id names. What would hang or corrupt the real one ends the
// process. Forming fails unless NCCL_SOCKET_IFNAME is SIMULATED_NCCL_IFNAME, by default "=lo".
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <span>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "tests/simulator/simulator.h"

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

namespace {

namespace fs = std::filesystem;
using opchain::simulator::host_address;

constexpr int kAll = -1;

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "simulated NCCL: misuse: %s\n", rule);
  std::abort();
}

std::string variable(const char* name, const char* otherwise = "") {
  const char* const value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

std::size_t size_of(ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return 1;
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  return type == ncclInt32 || type == ncclUint32 || type == ncclFloat32 ? 4 : 8;
}

// As on a GPU, a NaN loses a minimum or a maximum. Integers are added and multiplied as `Wide`.
template <class T, class Wide = std::uint64_t>
void fold(std::string& total, const std::string& term, ncclRedOp_t op) {
  for (std::size_t at = 0; at < total.size(); at += sizeof(T)) {
    T a;
    T b;
    std::memcpy(static_cast<void*>(&a), &total[at], sizeof a);
    std::memcpy(static_cast<void*>(&b), &term[at], sizeof b);
    if (op == ncclSum) a = static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
    if (op == ncclProd) a = static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
    if ((op == ncclMin && b < a) || (op == ncclMax && b > a)) a = b;
    std::memcpy(&total[at], &a, sizeof a);
  }
}

void fold(std::string& total, const std::string& term, ncclDataType_t type, ncclRedOp_t op) {
  require(op != ncclAvg, "ncclAvg isn't simulated");
  if (type == ncclInt8) fold<std::int8_t>(total, term, op);
  if (type == ncclUint8) fold<std::uint8_t>(total, term, op);
  if (type == ncclInt32) fold<std::int32_t>(total, term, op);
  if (type == ncclUint32) fold<std::uint32_t>(total, term, op);
  if (type == ncclInt64) fold<std::int64_t>(total, term, op);
  if (type == ncclUint64) fold<std::uint64_t>(total, term, op);
  if (type == ncclFloat16) fold<__half, float>(total, term, op);
  if (type == ncclBfloat16) fold<__nv_bfloat16, float>(total, term, op);
  if (type == ncclFloat32) fold<float, float>(total, term, op);
  if (type == ncclFloat64) fold<double, double>(total, term, op);
}

struct Call {
  bool reduces() const { return name.contains("reduce"); }
  std::size_t bytes() const { return count * size_of(type); }
  // What both ends of a letter must agree on.
  std::string signature() const {
    std::ostringstream text;
    text << name << ' ' << count << ' ' << type << ' ' << op << ' ' << from << ' ' << to << '\n';
    return text.str();
  }

  std::string name;
  const void* input;
  void* output;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  int from = kAll;
  int to = kAll;
};

struct Batch {
  int depth = 0;
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Call> calls;
};
thread_local Batch batch;

}  // namespace

struct ncclComm {  // NOLINT(readability-identifier-naming)
  void write(const std::string& name, const std::string& text) const {
    const fs::path draft = folder / (name + ".draft");
    std::ofstream(draft, std::ios::binary) << text;
    std::error_code gone;
    fs::rename(draft, folder / name, gone);
  }
  std::optional<std::string> read(const std::string& name) const {
    std::ifstream file(folder / name, std::ios::binary);
    if (!file) return std::nullopt;
    return (std::ostringstream() << file.rdbuf()).str();
  }
  static std::string letter(int from, int to, int number) {
    return std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number);
  }

  ncclResult_t form() const {
    std::set<std::string> gpus;
    for (int each = 0; each < ranks; ++each) {
      const std::optional<std::string> gpu = read(std::to_string(each));
      if (!gpu) return ncclInProgress;
      if (!gpus.insert(*gpu).second) return ncclInvalidUsage;
    }
    return ncclSuccess;
  }

  void give(const Call& call) {
    if (call.input == nullptr) return;
    for (int to = 0; to < ranks && !aborted; ++to) {
      if ((call.from != kAll && call.from != rank) || (call.to != kAll && call.to != to)) continue;
      const std::size_t offset = call.name == "reduce_scatter" ? to * call.bytes() : 0;
      const auto* const data = reinterpret_cast<const char*>(
          host_address(static_cast<const char*>(call.input) + offset, call.bytes(), false));
      write(letter(rank, to, sent[to]++), call.signature().append(data, call.bytes()));
    }
  }

  // Like a kernel, it waits for ever for a rank that has gone.
  void take(const Call& call) {
    if (call.output == nullptr || (call.to != kAll && call.to != rank)) return;
    std::string total;
    for (int from = 0; from < ranks; ++from) {
      if (call.from != kAll && call.from != from) continue;
      const std::string name = letter(from, rank, received[from]++);
      std::optional<std::string> text;
      for (text = read(name); !text; text = read(name)) {
        if (aborted) return;
        std::this_thread::sleep_for(std::chrono::microseconds(300));
      }
      ::unlink((folder / name).c_str());
      require(text->starts_with(call.signature()), "the ranks' calls differ, or their order does");
      text->erase(0, call.signature().size());
      call.reduces() && from > 0 ? fold(total, *text, call.type, call.op) : void(total += *text);
    }
    std::ranges::copy(std::as_bytes(std::span(total)),
                      host_address(call.output, total.size(), true));
  }

  fs::path folder;
  int rank;
  int ranks;
  int device;
  // What is in progress, which only polling moves on.
  std::function<ncclResult_t()> pending = {};
  int polls = 0;
  ncclResult_t state = ncclSuccess;
  bool finalized = false;
  std::atomic<bool> aborted = false;
  // Its kernels hold it too.
  std::shared_ptr<ncclComm> self = nullptr;
  std::vector<int> sent = std::vector<int>(ranks);
  std::vector<int> received = std::vector<int>(ranks);
};

namespace {

ncclResult_t begin(ncclComm_t communicator, std::function<ncclResult_t()> work) {
  require(communicator->state == ncclSuccess,
          "a call on a communicator that is busy or has failed");
  communicator->pending = std::move(work);
  communicator->polls = 0;
  return communicator->state = ncclInProgress;
}

ncclResult_t add(Call call, ncclComm_t communicator, cudaStream_t stream) {
  require(communicator->state == ncclSuccess && !communicator->finalized,
          "a collective on a communicator that isn't ready");
  require(communicator->device == opchain::simulator::current_device(), "another GPU is current");
  require(batch.depth > 0, "a call outside a group isn't simulated");
  batch.communicator = communicator;
  batch.stream = stream;
  if (call.count > 0) batch.calls.push_back(std::move(call));
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "unhandled system error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  const std::string pattern = fs::temp_directory_path() / "opchain-nccl-XXXXXX";
  pattern.copy(id->internal, sizeof id->internal - 1);
  return ::mkdtemp(id->internal) == nullptr ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  require(config->blocking == 0 && variable("NCCL_COMM_BLOCKING") != "1", "it would block");
  require(variable("NCCL_RAS_ENABLE") == "0", "RAS would listen");
  const int device = opchain::simulator::current_device();
  require(device >= 0, "no context is current");
  auto* const own = *made = new ncclComm{id.internal, rank, ranks, device};
  own->self.reset(own);
  if (variable("NCCL_SOCKET_IFNAME") != variable("SIMULATED_NCCL_IFNAME", "=lo")) {
    return begin(own, [] { return ncclSystemError; });
  }
  own->write(std::to_string(rank), std::to_string(device));
  return begin(own, [own] { return own->form(); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  if (communicator->state == ncclInProgress && ++communicator->polls > 2) {
    communicator->state = communicator->pending();
  }
  *state = communicator->state;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  communicator->finalized = true;
  return begin(communicator, [] { return ncclSuccess; });
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  require(communicator->finalized && communicator->state == ncclSuccess, "destroying would block");
  // The folder goes with the last rank's file.
  ::unlink((communicator->folder / std::to_string(communicator->rank)).c_str());
  ::rmdir(communicator->folder.c_str());
  std::exchange(communicator->self, nullptr).reset();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  communicator->aborted = true;
  std::error_code ignored;
  fs::remove_all(communicator->folder, ignored);
  std::exchange(communicator->self, nullptr).reset();
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++batch.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--batch.depth > 0 || batch.communicator == nullptr) return ncclSuccess;
  const Batch whole = std::exchange(batch, {});
  return begin(whole.communicator, [whole] {
    const auto kernel = [self = whole.communicator->self, calls = whole.calls] {
      for (const Call& call : calls) self->give(call);
      for (const Call& call : calls) self->take(call);
    };
    return opchain::simulator::enqueue(whole.stream, kernel) == CUDA_SUCCESS
               ? ncclSuccess
               : ncclUnhandledCudaError;
  });
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return add({"all_reduce", input, output, count, type, op}, communicator, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t communicator, cudaStream_t stream) {
  return add({"reduce", input, output, count, type, op, kAll, root}, communicator, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return add({"reduce_scatter", input, output, count, type, op}, communicator, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t communicator, cudaStream_t stream) {
  return add({"broadcast", input, output, count, type, ncclSum, root}, communicator, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return add({"all_gather", input, output, count, type}, communicator, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add({"send", input, nullptr, count, type, ncclSum, communicator->rank, peer}, communicator,
             stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, cudaStream_t stream) {
  return add({"send", nullptr, output, count, type, ncclSum, peer, communicator->rank},
             communicator, stream);
}
