// The bounds on queues, tables, caches and input. docs/limits.md says what happens at each.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace opchain {

inline constexpr std::uint32_t kProtocolVersion = 1;
inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

// The constants hold on both sides of the wire. The fields are a worker's own, and its
// configuration can change them under `limits`.
struct Limits {
  // Tensors and ops.
  static constexpr std::size_t kMaxRank = 32;
  static constexpr std::int64_t kMaxTensorBytes = std::int64_t{1} << 60;
  static constexpr std::size_t kMaxOperands = 65'536;  // Inputs, or outputs, of one op.
  static constexpr std::size_t kMaxNameBytes = 1024;   // A published name, or a client's label.
  static constexpr std::size_t kMaxPathBytes = 4096;   // A path, or a tensor's name in a file.

  // Composite ops. A graph's size counts its nodes, their inputs, its parameters and its results.
  static constexpr std::size_t kMaxGraphSize = 262'144;
  static constexpr std::size_t kMaxGraphBytes = 8 * kMiB;  // On the wire.
  static constexpr std::size_t kMaxGraphDepth = 16;        // Bodies within bodies.
  static constexpr std::size_t kMaxSessionGraphSize =
      1'048'576;                                      // A plan past the first counts too.
  static constexpr std::size_t kMaxPlans = 4;         // Idle ones that a worker keeps, per graph.
  static constexpr std::size_t kMaxSignatures = 256;  // Kept by a client, per function.
  static constexpr std::size_t kMaxSignaturesSize = kMaxSessionGraphSize / 2;
  static constexpr std::size_t kMaxCustomOperands = 64;

  // The wire.
  static constexpr std::size_t kMaxMessageBytes = 16 * kMiB;
  // The first has room for the largest graph, and the second for a tunnel's segment.
  static constexpr std::size_t kMaxParsedBytes = 192 * kMiB;
  static constexpr std::size_t kMaxParsedBytesWithoutToken = 1 * kMiB;
  static constexpr std::size_t kChunkBytes = 256 * kKiB;
  static constexpr std::size_t kMaxInlineFetchBytes = 1 * kMiB;
  static constexpr std::size_t kMaxListedObjects = 10'000;
  static constexpr std::chrono::milliseconds kDefaultLease{30'000};
  static constexpr std::chrono::milliseconds kMinLease{100};
  static constexpr std::chrono::milliseconds kMaxLease{86'400'000};

  // Bulk transfers.
  static constexpr std::size_t kMinBulkBytes = 64 * kKiB;  // Less goes as fast in gRPC.
  static constexpr std::size_t kStagingSlots = 16;         // For each device and direction.
  static constexpr std::size_t kStagingSlotBytes = 1 * kMiB;
  static constexpr std::size_t kMaxIdlePipes = 16;  // To each worker.
  static constexpr std::size_t kMaxSpareHostBytes =
      1 * kGiB;  // A fetch's buffer, kept for the next.

  // Access. A stranger is a connection that has shown neither a token nor a ticket yet.
  static constexpr std::size_t kMaxStrangers =
      256;  // On the gRPC ports, and again on the bulk ones.
  static constexpr std::size_t kMaxStrangerBytes = 32 * kMiB;  // What all may have sent.
  static constexpr std::size_t kMaxTokens = 4096;
  static constexpr std::size_t kMaxCredentialBytes = 1 * kMiB;  // A file of certificates or tokens.

  // Diagnosis.
  static constexpr std::size_t kMaxListedWaits = 10'000;
  static constexpr std::size_t kMaxTraces = 4;               // Being taken at once.
  static constexpr std::size_t kMaxTraceEvents = 1'048'576;  // That a worker holds for each.
  static constexpr std::size_t kMaxScrapes = 16;             // Connections to the metrics port.

  // Collectives.
  static constexpr std::size_t kMaxRanks = 256;
  static constexpr std::size_t kMaxGroups = 1024;            // On a worker.
  static constexpr std::size_t kMaxEarlyBytes = 256 * kMiB;  // That a rank isn't ready for.
  static constexpr std::size_t kMaxClaims = 16'384;          // On messages that a rank is to drop.
  static constexpr std::size_t kMaxCollectiveRecords = 256;  // For each rank.

  // GPUs.
  static constexpr std::size_t kMaxLaunchesAhead = 512;   // Enqueued and unfinished, per chain.
  static constexpr std::size_t kMaxGraphLaunches = 128;   // In one CUDA graph.
  static constexpr std::size_t kMaxCudaGraphs = 256;      // For each GPU.
  static constexpr std::size_t kMaxIdleCudaStreams = 64;  // For each GPU.
  static constexpr std::size_t kMaxSparePinnedBytes = 32 * kMiB;
  static constexpr std::size_t kIpcWindowBytes = 32 * kMiB;  // For each connection to a peer.

  // Bookkeeping.
  static constexpr std::size_t kMaxIdIntervals = 4096;      // Runs of defined ids in a session.
  static constexpr std::size_t kMaxChainFailures = 64;      // Remembered by a worker, per chain.
  static constexpr std::size_t kMaxTrackedFailures = 4096;  // Remembered by a client.
  static constexpr std::size_t kMaxOrigins = 65'536;  // Places in Python code that errors can name.
  static constexpr std::size_t kMaxPostedPerChain = 16;  // Transfers under way.
  static constexpr std::size_t kMaxPeerChannels = 1024;
  static constexpr std::size_t kMaxBackgroundThreads = 16;  // For files and summaries.
  static constexpr std::size_t kMaxCompilerThreads = 4;
  static constexpr std::size_t kMaxWatchedRuns = 16'384;  // Runs of ops that may come to be fused.
  static constexpr std::size_t kMaxUnacknowledgedBytes = 128 * kMiB;  // Reports of one session.

  // Credits.
  std::size_t chain_ops = 8192;
  std::size_t chain_bytes = 8 * kMiB;
  std::size_t session_ops = 131'072;
  std::size_t session_bytes = 32 * kMiB;

  // Tables.
  std::size_t max_sessions = 1024;
  std::size_t max_objects = 16'777'216;  // Per session.
  std::size_t max_chains = 65'536;       // Per session.
  std::size_t max_published = 1'048'576;

  // Freed memory that a device keeps for reuse, and for how long.
  std::size_t pool_bytes = 1 * kGiB;
  std::chrono::milliseconds pool_idle{2000};

  // How long an id may be used without being defined, or an upload may stall.
  std::chrono::milliseconds placeholder_timeout{60'000};
  // How long a peer may be silent before its transfers and groups fail.
  std::chrono::milliseconds peer_timeout{10'000};
  // How long a connection may remain a stranger.
  std::chrono::milliseconds stranger_timeout{10'000};
};

}  // namespace opchain
