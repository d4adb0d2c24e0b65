#include "daemon/compiler/gpu_kernel.h"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include "daemon/compiler/emitters.h"
#include "daemon/compiler/folds.h"
#include "daemon/compiler/gpu_thread.h"

namespace opchain::daemon {
namespace {

namespace intrinsic = llvm::Intrinsic;
using Ir = GpuThread::Ir;
using ByLane = GpuThread::ByLane;
using Place = GpuThread::Place;

struct Evaluation {
  llvm::SmallVector<ByLane> inputs;
  ByLane result;
};

// Runs the graph on a group of columns, and stores all that isn't folded.
Evaluation evaluate(GpuThread& b, const GpuSpec& spec, const Place& place) {
  const KernelSpec& graph = spec.graph;
  llvm::SmallVector<ByLane> inputs = b.load_inputs(place);
  llvm::SmallVector<ByLane> outputs(graph.stores.size() + 1);
  for (unsigned lane = 0; lane < spec.lanes; ++lane) {
    llvm::SmallVector<Value> values;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      values.push_back(b.from_stored(inputs[i][lane], graph.inputs[i].dtype));
    }
    for (const Node& node : graph.nodes) values.push_back(emit_node(b, node, values));
    for (std::size_t i = 0; i < graph.stores.size(); ++i) {
      outputs[i].push_back(b.to_stored(values[graph.stores[i].value]));
    }
    outputs.back().push_back(b.to_stored(values.back()));
  }
  if (Ir faults = b.take_faults()) {
    b.when(b.CreateExtractElement(faults, std::uint64_t{0}), [&] {
      Ir flag = b.word(GpuParameter::kFault, b.getInt64Ty());
      b.CreateStore(b.getInt64(1), b.CreateIntToPtr(flag, b.getPtrTy(GpuThread::kGlobalMemory)));
    });
  }
  b.store_outputs(place, llvm::ArrayRef(outputs).drop_back(spec.folds() ? 1 : 0));
  return {std::move(inputs), outputs.back()};
}

void emit_map(GpuThread& b, const GpuSpec& spec) {
  Ir block = b.special_register(intrinsic::nvvm_read_ptx_sreg_ctaid_x);
  Ir unit = b.CreateAdd(b.CreateShl(block, GpuSpec::kThreadBits),
                        b.special_register(intrinsic::nvvm_read_ptx_sreg_tid_x));
  b.when(b.CreateICmpULT(unit, b.word(GpuParameter::kUnits)),
         [&] { evaluate(b, spec, b.locate_unit(unit)); });
}

// Each thread folds its steps in order, and then its team folds those by a fixed tree.
class FoldEmitter {
 public:
  FoldEmitter(GpuThread& builder, const GpuSpec& spec)
      : b_(builder),
        spec_(spec),
        dtype_(spec.graph.nodes.back().dtype),
        positions_(finds_position(spec.graph.sink.fold)),
        combiner_(builder, spec.graph.sink.fold, dtype_),
        identity_(builder.to_stored({combiner_.identity(), dtype_})),
        thread_(builder.special_register(intrinsic::nvvm_read_ptx_sreg_tid_x)),
        part_(builder.special_register(intrinsic::nvvm_read_ptx_sreg_ctaid_y)) {}

  void emit() {
    // Neighbouring threads take neighbouring columns, so that their accesses coalesce.
    const bool across = spec_.columns_are_folded;
    Ir team_bits = b_.word(GpuParameter::kTeamBits);
    Ir unit_bits = b_.CreateSub(b_.index(GpuSpec::kThreadBits), team_bits);
    Ir low_bits = across ? team_bits : unit_bits;
    Ir high = b_.CreateLShr(thread_, low_bits);
    Ir low = b_.CreateSub(thread_, b_.CreateShl(high, low_bits));
    Ir member = across ? low : high;
    Ir block = b_.special_register(intrinsic::nvvm_read_ptx_sreg_ctaid_x);
    Ir unit = b_.CreateAdd(b_.CreateShl(block, unit_bits), across ? high : low);
    // A thread without a unit stays for the barriers.
    Ir active = b_.CreateICmpULT(unit, b_.word(GpuParameter::kUnits));
    const Place place = b_.locate_unit(unit);

    start(across ? 1 : spec_.lanes);
    Ir steps = b_.CreateSelect(active, b_.word(GpuParameter::kSteps), b_.index(0));
    Ir stride =
        b_.CreateShl(b_.special_register(intrinsic::nvvm_read_ptx_sreg_nctaid_y), team_bits);
    b_.loop(
        b_.CreateAdd(b_.CreateShl(part_, team_bits), member),
        [&](Ir step) { return b_.CreateICmpULT(step, steps); },
        [&](Ir step) {
          fold_step(b_.locate_step(place, step), step);
          return b_.CreateAdd(step, stride);
        });
    Ir nearest = across ? b_.index(1) : b_.CreateShl(b_.index(1), unit_bits);
    fold_team(nearest, b_.CreateShl(nearest, team_bits));
    b_.when(b_.CreateAnd(active, b_.CreateIsNull(member)), [&] {
      for (unsigned lane = 0; lane < values_.size(); ++lane) finish(place, lane);
    });
  }

 private:
  llvm::Type* position_type() { return spec_.merges ? b_.getInt64Ty() : b_.index_type(); }

  // Position 0 is right if nothing beats the identity, as all elements then tie.
  void start(unsigned accumulators) {
    for (unsigned i = 0; i < accumulators; ++i) {
      values_.push_back(b_.variable(b_.stored_type(dtype_)));
      if (positions_) places_.push_back(b_.variable(position_type()));
      set(i, {identity_, llvm::ConstantInt::get(position_type(), 0)});
    }
  }
  Partial get(unsigned i) {
    return {b_.read(values_[i]), positions_ ? b_.read(places_[i]) : nullptr};
  }
  void set(unsigned i, const Partial& partial) {
    b_.CreateStore(partial.value, values_[i]);
    if (positions_) b_.CreateStore(partial.position, places_[i]);
  }

  void fold_step(const Place& place, Ir step) {
    const Evaluation group = evaluate(b_, spec_, place);
    for (unsigned lane = 0; lane < spec_.lanes; ++lane) {
      Partial next{group.result[lane], step};
      if (spec_.columns_are_folded) {
        Ir column = b_.column(place, lane);
        if (lane > 0) next.value = b_.CreateSelect(b_.has_column(column), next.value, identity_);
        next.position =
            b_.CreateAdd(b_.CreateMul(place.row, b_.word(GpuParameter::kColumns)), column);
      }
      const unsigned i = lane % values_.size();
      if (spec_.merges && positions_) {
        set(i, combiner_.combine_unordered(get(i), {next.value, group.inputs[1][lane]}));
      } else {
        set(i, combiner_.combine(get(i), next));
      }
    }
  }

  // An array for each accumulator, with an element for each thread.
  Ir shared_memory(llvm::Type* element) {
    auto* type = llvm::ArrayType::get(element, values_.size() * GpuSpec::kThreads);
    llvm::Module& module = *b_.GetInsertBlock()->getModule();
    const std::string name = fmt::format("shared{}", module.global_size());
    // The module owns it.
    auto* memory = new llvm::GlobalVariable(
        module, type, false, llvm::GlobalValue::InternalLinkage, llvm::UndefValue::get(type), name,
        nullptr, llvm::GlobalValue::NotThreadLocal, GpuThread::kSharedMemory);
    memory->setAlignment(llvm::Align(8));
    return memory;
  }

  // A team's threads differ in the bits of their numbers from `nearest` up to `end`.
  void fold_team(Ir nearest, Ir end) {
    llvm::Type* type = b_.stored_type(dtype_);
    Ir values = shared_memory(type);
    Ir places = positions_ ? shared_memory(position_type()) : nullptr;
    const auto slot = [&](llvm::Type* element, Ir memory, unsigned i, Ir thread) {
      return b_.CreateGEP(element, memory, b_.CreateAdd(thread, b_.index(i * GpuSpec::kThreads)));
    };
    const auto barrier = [&] { b_.CreateIntrinsic(b_.getVoidTy(), intrinsic::nvvm_barrier0, {}); };
    b_.loop(
        nearest, [&](Ir distance) { return b_.CreateICmpULT(distance, end); },
        [&](Ir distance) {
          for (unsigned i = 0; i < values_.size(); ++i) {
            const Partial own = get(i);
            b_.CreateStore(own.value, slot(type, values, i, thread_));
            if (positions_) b_.CreateStore(own.position, slot(position_type(), places, i, thread_));
          }
          barrier();
          Ir partner = b_.CreateXor(thread_, distance);
          for (unsigned i = 0; i < values_.size(); ++i) {
            Partial other{b_.CreateLoad(type, slot(type, values, i, partner))};
            if (positions_) {
              other.position =
                  b_.CreateLoad(position_type(), slot(position_type(), places, i, partner));
            }
            set(i, combiner_.combine_unordered(get(i), other));
          }
          barrier();
          return b_.CreateShl(distance, 1);
        });
  }

  void finish(const Place& place, unsigned lane) {
    Partial total = get(lane);
    if (positions_) total.position = b_.CreateZExt(total.position, b_.getInt64Ty());
    Ir element = b_.CreateSExt(b_.offset(place, spec_.sink(), lane), b_.getInt64Ty());
    const auto store = [&](Ir value, DType dtype, Ir start) {
      Ir offset = b_.CreateAdd(start, b_.CreateMul(element, b_.getInt64(item_size(dtype))));
      b_.CreateStore(value, b_.address(spec_.sink(), offset));
    };
    if (spec_.finish == Finish::kPartials) {
      Ir stride = b_.word(GpuParameter::kPartStride, b_.getInt64Ty());
      element = b_.CreateAdd(element, b_.CreateMul(b_.CreateZExt(part_, b_.getInt64Ty()), stride));
      store(total.value, dtype_, b_.getInt64(0));
      if (!positions_) return;
      store(total.position, DType::kInt64,
            b_.word(GpuParameter::kPositionsOffset, b_.getInt64Ty()));
      return;
    }
    if (spec_.finish == Finish::kMean) {
      total.value = b_.CreateFDiv(total.value, b_.word(GpuParameter::kDivisor, b_.getDoubleTy()));
    }
    const Value result = positions_ ? b_.from_stored(total.position, DType::kInt64)
                                    : b_.from_stored(total.value, dtype_);
    store(b_.to_stored(b_.convert(result, spec_.output)), spec_.output, b_.getInt64(0));
  }

  GpuThread& b_;
  const GpuSpec& spec_;
  const DType dtype_;
  const bool positions_;
  const Combiner combiner_;
  Ir identity_;
  Ir thread_;
  Ir part_;
  // The accumulators: one, or one for each lane if the columns are kept.
  llvm::SmallVector<llvm::AllocaInst*> values_;
  llvm::SmallVector<llvm::AllocaInst*> places_;
};

}  // namespace

llvm::Function* emit_gpu_kernel(const GpuSpec& spec, std::string_view name, llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  llvm::IRBuilder<> types(context);
  auto* type = llvm::FunctionType::get(types.getVoidTy(), {types.getPtrTy()}, false);
  auto* kernel = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  kernel->setCallingConv(llvm::CallingConv::PTX_Kernel);
  kernel->setDoesNotThrow();
  kernel->setConvergent();
  llvm::Type* words = llvm::ArrayType::get(types.getInt64Ty(), GpuParameter(spec).words());
  kernel->addParamAttr(0, llvm::Attribute::getWithByValType(context, words));
  kernel->addParamAttr(0, llvm::Attribute::getWithAlignment(context, llvm::Align(8)));

  GpuThread builder(spec, kernel);
  if (spec.folds()) {
    FoldEmitter(builder, spec).emit();
  } else {
    emit_map(builder, spec);
  }
  builder.CreateRetVoid();
  return kernel;
}

}  // namespace opchain::daemon
