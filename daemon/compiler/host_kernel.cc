#include "daemon/compiler/host_kernel.h"

#include <llvm/IR/Module.h>

#include <algorithm>

#include "core/ops/promotion.h"
#include "daemon/compiler/emitters.h"
#include "daemon/compiler/folds.h"

namespace opchain::daemon {
namespace {

using Ir = llvm::Value*;
// What a loop hands from one round to the next.
using Carried = llvm::SmallVector<Ir, 3>;

bool folds_rows(const KernelSpec& spec) {
  return spec.sink.fold != Fold::kNone && spec.sink.stride == Stride::kUniform;
}

unsigned choose_lanes(const KernelSpec& spec, unsigned register_bytes) {
  // Four accumulators hide the latency of a fold. Among floats the number of lanes decides the
  // result's bits, so nothing that fusion changes may have a say in it.
  // Elsewhere, two vectors at once hide that of a long expression, which gains a tenth.
  const unsigned registers = folds_rows(spec) ? 4 : spec.nodes.size() >= 8 ? 2 : 1;
  if (const DType dtype = spec.nodes.back().dtype;
      folds_rows(spec) && kind_of(dtype) == Kind::kReal) {
    return registers * register_bytes / item_size(dtype);
  }

  std::size_t widest = finds_position(spec.sink.fold) ? 4 : 1;
  bool lane_by_lane = spec.sink.stride == Stride::kOther;
  const auto note = [&](DType dtype) {
    widest = std::max(widest, is_half(dtype) ? 4 : item_size(dtype));
  };
  for (const Input& input : spec.inputs) {
    note(input.dtype);
    lane_by_lane |= input.stride == Stride::kOther;
  }
  for (const Store& store : spec.stores) lane_by_lane |= store.stride == Stride::kOther;
  for (const Node& node : spec.nodes) {
    note(node.compute);
    note(node.dtype);
  }
  // Code that goes lane by lane gains nothing from more than 16, and would be slow to compile.
  return std::min<unsigned>(registers * register_bytes / widest, lane_by_lane ? 16 : 64);
}

class KernelEmitter {
 public:
  KernelEmitter(const KernelSpec& spec, llvm::Function* function, unsigned register_bytes)
      : spec_(spec),
        dtype_(spec.nodes.back().dtype),
        b_(llvm::BasicBlock::Create(function->getContext(), "", function),
           choose_lanes(spec, register_bytes), register_bytes),
        combiner_(b_, spec.sink.fold, dtype_),
        function_(function) {}

  void emit() {
    for (const Input& input : spec_.inputs) read_operand(input.dtype, input.stride);
    for (const Store& store : spec_.stores) read_operand(spec_.dtype_of(store), store.stride);
    read_operand(dtype_, spec_.sink.stride);
    if (finds_position(spec_.sink.fold)) read_operand(DType::kInt64, spec_.sink.stride);

    const Carried end = loop(function_->getArg(1), 1, {b_.getFalse()}, [&](Ir row, Carried state) {
      for (std::size_t i = 0; i < rows_.size(); ++i) {
        rows_[i].data = b_.CreatePtrAdd(origins_[i], b_.CreateMul(row, row_strides_[i]));
      }
      row_ = row;
      return Carried{folds_rows(spec_) ? fold_row(state[0]) : map_row(state[0])};
    });
    b_.CreateRet(end[0]);
  }

 private:
  void read_operand(DType dtype, Stride stride) {
    const auto field = [&](llvm::Type* type, std::size_t offset) {
      Ir at = b_.getInt64((rows_.size() * sizeof(Operand)) + offset);
      return b_.CreateLoad(type, b_.CreatePtrAdd(function_->getArg(0), at));
    };
    origins_.push_back(field(b_.getPtrTy(), offsetof(Operand, data)));
    row_strides_.push_back(field(b_.getInt64Ty(), offsetof(Operand, row_stride)));
    rows_.push_back(
        {nullptr, field(b_.getInt64Ty(), offsetof(Operand, column_stride)), dtype, stride});
  }

  const Row& output() const { return rows_[spec_.inputs.size() + spec_.stores.size()]; }
  Ir first_position() const { return function_->getArg(3); }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(b_.getContext(), "", function_); }

  // Starts `block` with the values that reach it from `from`. Other edges are added by arrive().
  Carried begin(llvm::BasicBlock* block, const Carried& values, llvm::BasicBlock* from) {
    b_.SetInsertPoint(block);
    Carried phis;
    for (Ir value : values) phis.push_back(b_.CreatePHI(value->getType(), 2));
    arrive(phis, values, from);
    return phis;
  }

  static void arrive(const Carried& phis, const Carried& values, llvm::BasicBlock* from) {
    for (std::size_t i = 0; i < phis.size(); ++i) {
      llvm::cast<llvm::PHINode>(phis[i])->addIncoming(values[i], from);
    }
  }

  Carried when(Ir condition, const Carried& otherwise, llvm::function_ref<Carried()> body) {
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* then = new_block();
    llvm::BasicBlock* after = new_block();
    b_.CreateCondBr(condition, then, after);
    b_.SetInsertPoint(then);
    const Carried values = body();
    llvm::BasicBlock* last = b_.CreateBr(after)->getParent();
    Carried merged = begin(after, values, last);
    arrive(merged, otherwise, before);
    return merged;
  }

  // Counts from 0 to `end`, which is a positive multiple of `step`.
  Carried loop(Ir end, unsigned step, Carried state,
               llvm::function_ref<Carried(Ir, Carried)> body) {
    llvm::BasicBlock* head = new_block();
    state.push_back(b_.getInt64(0));
    const Carried phis = begin(head, state, b_.CreateBr(head)->getParent());
    state = body(phis.back(), Carried(phis.begin(), phis.end() - 1));
    state.push_back(b_.CreateNSWAdd(phis.back(), b_.getInt64(step)));
    arrive(phis, state, b_.GetInsertBlock());
    llvm::BasicBlock* after = new_block();
    b_.CreateCondBr(b_.CreateICmpNE(state.pop_back_val(), end), head, after);
    b_.SetInsertPoint(after);
    return state;
  }

  // Evaluates the graph along a row: whole vectors, and then the same code once more under a mask.
  // state[0] says whether anything has faulted, and the rest is for `consume`.
  Carried along_row(Carried state,
                    llvm::function_ref<void(Value, const Lanes&, Carried&)> consume) {
    llvm::SmallVector<Value> uniform(spec_.inputs.size());
    for (std::size_t i = 0; i < uniform.size(); ++i) {
      if (rows_[i].stride == Stride::kUniform) uniform[i] = b_.load(rows_[i], {});
    }
    const auto step = [&](const Lanes& lanes, Carried next) {
      llvm::SmallVector<Value> values = uniform;
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (values[i].ir == nullptr) values[i] = b_.load(rows_[i], lanes);
      }
      for (const Node& node : spec_.nodes) values.push_back(emit_node(b_, node, values));
      if (Ir faults = b_.take_faults()) {
        if (lanes.mask != nullptr) faults = b_.CreateAnd(faults, lanes.mask);
        next[0] = b_.CreateOr(next[0], b_.CreateOrReduce(faults));
      }
      for (std::size_t i = 0; i < spec_.stores.size(); ++i) {
        b_.store(values[spec_.stores[i].value], rows_[spec_.inputs.size() + i], lanes);
      }
      consume(values.back(), lanes, next);
      return next;
    };

    Ir rest = b_.CreateAnd(function_->getArg(2), b_.lanes() - 1);
    Ir whole = b_.CreateSub(function_->getArg(2), rest);
    state = when(b_.CreateIsNotNull(whole), state, [&] {
      for (std::size_t i = 0; i < rows_.size(); ++i) {
        rows_[i].ahead = b_.look_ahead(rows_[i], row_, row_strides_[i], function_->getArg(2));
      }
      return loop(whole, b_.lanes(), state, [&](Ir column, Carried next) {
        return step({column, nullptr, nullptr}, std::move(next));
      });
    });
    return when(b_.CreateIsNotNull(rest), state, [&] {
      Ir mask =
          b_.CreateICmpSLT(b_.lane_numbers(), b_.splat(b_.CreateTrunc(rest, b_.getInt32Ty())));
      return step({whole, rest, mask}, state);
    });
  }

  // Stores each element of a row, or folds it into the element of the output below it.
  Ir map_row(Ir faulted) {
    return along_row({faulted}, [&](Value value, const Lanes& lanes, Carried&) {
      if (spec_.sink.fold != Fold::kNone) {
        const bool positions = finds_position(spec_.sink.fold);
        const Partial best = combiner_.combine(
            {b_.load(output(), lanes).ir, positions ? b_.load(rows_.back(), lanes).ir : nullptr},
            {value.ir, b_.splat(b_.CreateAdd(first_position(), row_))});
        if (positions) b_.store({best.position, DType::kInt64}, rows_.back(), lanes);
        value.ir = best.value;
      }
      b_.store(value, output(), lanes);
    })[0];
  }

  // Folds a row lane by lane, then the lanes together, then that into the output.
  Ir fold_row(Ir faulted) {
    const bool positions = finds_position(spec_.sink.fold);
    const auto partial = [&](const Carried& state) {
      return Partial{state[1], positions ? state[2] : nullptr};
    };
    Carried state{faulted, combiner_.identity()};
    if (positions) state.push_back(b_.splat(b_.getInt32(0)));
    state = along_row(state, [&](Value value, const Lanes& lanes, Carried& next) {
      if (lanes.mask != nullptr)
        value.ir = b_.CreateSelect(lanes.mask, value.ir, combiner_.identity());
      Ir column = b_.splat(b_.CreateTrunc(lanes.column, b_.getInt32Ty()));
      const Partial best = combiner_.combine(partial(next), {value.ir, column});
      next[1] = best.value;
      if (positions) next[2] = best.position;
    });
    if (positions) state[2] = b_.CreateAdd(state[2], b_.lane_numbers());

    Partial found = combiner_.combine_lanes(partial(state));
    Partial best{b_.CreateLoad(b_.stored_type(dtype_), output().data)};
    if (positions) {
      best.position = b_.CreateLoad(b_.getInt64Ty(), rows_.back().data);
      found.position =
          b_.CreateAdd(first_position(), b_.CreateZExt(found.position, b_.getInt64Ty()));
    }
    best = combiner_.combine(best, found);
    b_.CreateStore(best.value, output().data);
    if (positions) b_.CreateStore(best.position, rows_.back().data);
    return state[0];
  }

  const KernelSpec& spec_;
  DType dtype_;
  VectorBuilder b_;
  Combiner combiner_;
  llvm::Function* function_;
  Ir row_ = nullptr;  // Its number.
  // By operand.
  llvm::SmallVector<Ir> origins_;
  llvm::SmallVector<Ir> row_strides_;
  llvm::SmallVector<Row> rows_;
};

}  // namespace

void emit_host_kernel(const KernelSpec& spec, std::string_view name, unsigned register_bytes,
                      llvm::Module& module) {
  llvm::IRBuilder<> types(module.getContext());
  llvm::Type* size = types.getInt64Ty();
  auto* type =
      llvm::FunctionType::get(types.getInt1Ty(), {types.getPtrTy(), size, size, size}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->addRetAttr(llvm::Attribute::ZExt);
  function->setDoesNotThrow();
  // Otherwise LLVM splits 512-bit vectors on most processors that have them.
  function->addFnAttr("prefer-vector-width", std::to_string(8 * register_bytes));
  KernelEmitter(spec, function, register_bytes).emit();
}

}  // namespace opchain::daemon
