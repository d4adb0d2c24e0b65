#include "daemon/collective/nccl/steps.h"

#include "daemon/collective/routing.h"

namespace opchain::daemon::nccl {
namespace {

constexpr std::string_view kDivisionKernel = R"(
.visible .entry divide_f{0}(.param .align 8 .b8 division[24])
{{
  .reg .pred %p<2>;
  .reg .b32 %r<5>;
  .reg .b64 %rd<10>;
  .reg .f{0} %f<4>;
  ld.param.u64 %rd1, [division];
  ld.param.u64 %rd2, [division+8];
  ld.param.u64 %rd3, [division+16];
  cvta.to.global.u64 %rd4, %rd1;
  cvt.rn.f{0}.u64 %f1, %rd3;
  mov.u32 %r1, %ctaid.x;
  mov.u32 %r2, %ntid.x;
  mov.u32 %r3, %tid.x;
  mov.u32 %r4, %nctaid.x;
  cvt.u64.u32 %rd5, %r3;
  mad.wide.u32 %rd6, %r1, %r2, %rd5;
  mul.wide.u32 %rd7, %r4, %r2;
$next{0}:
  setp.ge.u64 %p1, %rd6, %rd2;
  @%p1 bra $end{0};
  mad.lo.u64 %rd8, %rd6, {1}, %rd4;
  ld.global.f{0} %f2, [%rd8];
  div.rn.f{0} %f3, %f2, %f1;
  st.global.f{0} [%rd8], %f3;
  add.u64 %rd6, %rd6, %rd7;
  bra $next{0};
$end{0}:
  ret;
}}
)";

std::optional<ncclDataType_t> type_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
      return ncclUint8;
    case DType::kInt8:
      return ncclInt8;
    case DType::kInt32:
      return ncclInt32;
    case DType::kUInt32:
      return ncclUint32;
    case DType::kInt64:
      return ncclInt64;
    case DType::kUInt64:
      return ncclUint64;
    case DType::kFloat16:
      return ncclFloat16;
    case DType::kBFloat16:
      return ncclBfloat16;
    case DType::kFloat32:
      return ncclFloat32;
    case DType::kFloat64:
      return ncclFloat64;
    default:
      return std::nullopt;
  }
}

std::optional<ncclRedOp_t> reduction_of(Reduction reduction, DType dtype) {
  using enum Reduction;
  if (dtype == DType::kBool) {
    if (reduction == kSum || reduction == kMax || reduction == kOr) return ncclMax;
    if (reduction == kProduct || reduction == kMin || reduction == kAnd) return ncclMin;
    return std::nullopt;
  }
  if (reduction == kSum) return ncclSum;
  if (reduction == kProduct) return ncclProd;
  if (reduction == kMean && (dtype == DType::kFloat32 || dtype == DType::kFloat64)) return ncclSum;
  // NCCL's would drop a NaN.
  if (dtype >= DType::kFloat16) return std::nullopt;
  if (reduction == kMin) return ncclMin;
  if (reduction == kMax) return ncclMax;
  return std::nullopt;
}

// With the count in bytes.
void add_steps(const Work& work, const Move& move, std::uint32_t rank, std::vector<Step>& steps) {
  const bool gives = move.from == rank || move.from == Move::kEveryone;
  const bool gets = move.to == rank || move.to == Move::kEveryone;
  const auto add = [&](Collective kind, std::uint32_t peer) {
    steps.push_back({kind, gives ? work.inputs[move.tensor].data + move.source_offset : nullptr,
                     gets ? work.outputs[move.tensor].data + move.target_offset : nullptr,
                     move.bytes, static_cast<int>(peer)});
  };
  if (move.from == Move::kEveryone) {
    return move.to == Move::kEveryone ? add(Collective::kAllReduce, 0)
                                      : add(Collective::kReduce, move.to);
  }
  if (move.to == Move::kEveryone) return add(Collective::kBroadcast, move.from);
  if (gives) add(Collective::kSend, move.to);
  if (gets) add(Collective::kRecv, move.from);
}

}  // namespace

bool can_plan(const Agreement& call) {
  if (is_message(call.kind) || call.kind == Collective::kBarrier) return false;
  return !reduces(call.kind) || std::ranges::all_of(call.wholes, [&](const TensorSpec& whole) {
    return type_of(whole.dtype) && reduction_of(call.reduction, whole.dtype);
  });
}

std::string division_ptx() {
  return ".version 7.0\n.target sm_80\n.address_size 64\n" + fmt::format(kDivisionKernel, 32, 4) +
         fmt::format(kDivisionKernel, 64, 8);
}

Job plan(const Work& work, std::uint32_t rank) {
  const Agreement& call = work.call;
  Job job;
  for (const HeldBytes& input : work.inputs) {
    if (input.bytes > 0) job.reads.push_back(input.data);
  }
  for (std::size_t n = 0; n < work.outputs.size(); ++n) {
    const HeldBytes& output = work.outputs[n];
    if (output.bytes == 0) continue;
    job.writes.push_back(output.data);
    if (!reduces(call.kind) || call.reduction != Reduction::kMean) continue;
    const DType dtype = call.wholes[n].dtype;
    job.divisions.emplace_back(dtype,
                               Division{output.data, output.bytes / item_size(dtype), call.ranks});
  }

  const bool has_equal_shares = call.counts.empty() && (call.kind == Collective::kAllGather ||
                                                        call.kind == Collective::kReduceScatter);
  for (const Move& move : moves_of(call, rank)) {
    if (has_equal_shares) {
      job.steps.push_back({call.kind, work.inputs[0].data, work.outputs[0].data, move.bytes});
    } else {
      add_steps(work, move, rank, job.steps);
    }
    if (reduces(call.kind)) {
      const DType dtype = call.wholes[move.tensor].dtype;
      Step& step = job.steps.back();
      step.count /= item_size(dtype);
      step.type = *type_of(dtype);
      step.reduction = *reduction_of(call.reduction, dtype);
    }
    if (has_equal_shares) break;
  }
  return job;
}

ncclResult_t issue(const Library& library, const Step& step, ncclComm_t communicator,
                   cudaStream_t stream) {
  const auto& [kind, input, output, count, peer, type, reduction] = step;
  switch (kind) {
    case Collective::kAllReduce:
      return library.ncclAllReduce(input, output, count, type, reduction, communicator, stream);
    case Collective::kReduce:
      return library.ncclReduce(input, output, count, type, reduction, peer, communicator, stream);
    case Collective::kBroadcast:
      return library.ncclBroadcast(input, output, count, type, peer, communicator, stream);
    case Collective::kAllGather:
      return library.ncclAllGather(input, output, count, type, communicator, stream);
    case Collective::kReduceScatter:
      return library.ncclReduceScatter(input, output, count, type, reduction, communicator, stream);
    case Collective::kSend:
      return library.ncclSend(input, count, type, peer, communicator, stream);
    case Collective::kRecv:
      return library.ncclRecv(output, count, type, peer, communicator, stream);
    default:
      return ncclInvalidUsage;
  }
}

}  // namespace opchain::daemon::nccl
