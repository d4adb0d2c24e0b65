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

// A fold down the columns keeps its accumulators in registers for so many rows.
constexpr std::int64_t kBandRows = 8;

bool folds_rows(const KernelSpec& spec) {
  return spec.sink.fold != Fold::kNone && spec.sink.stride == Stride::kUniform;
}

bool folds_columns(const KernelSpec& spec) {
  return spec.sink.fold != Fold::kNone && !folds_rows(spec);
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
  return std::clamp<unsigned>(registers * register_bytes / widest, folds_columns(spec) ? 16 : 1,
                              lane_by_lane ? 16 : 64);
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

    const std::int64_t band = folds_columns(spec_) ? kBandRows : 1;
    Ir rows = b_.CreateAnd(b_.CreateAdd(row_count(), b_.getInt64(band - 1)), -band);
    const Carried end = loop(rows, band, {b_.getFalse()}, [&](Ir row, Carried state) {
      move_to(row);
      if (folds_columns(spec_)) return Carried{fold_band(state[0])};
      return Carried{folds_rows(spec_) ? fold_row(state[0]) : map_row(state[0])};
    });
    b_.CreateRet(end[0]);
  }

 private:
  using Values = llvm::SmallVector<Value>;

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
  Ir row_count() const { return function_->getArg(1); }
  Ir column_count() const { return function_->getArg(2); }
  Ir first_position() const { return function_->getArg(3); }

  void move_to(Ir row) {
    row_ = row;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      rows_[i].data = b_.CreatePtrAdd(origins_[i], b_.CreateMul(row, row_strides_[i]));
    }
  }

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

  // By input, and null for those that change along the row.
  Values load_uniform() {
    Values values(spec_.inputs.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (rows_[i].stride == Stride::kUniform) values[i] = b_.load(rows_[i], {});
    }
    return values;
  }

  // Returns the graph's last value, having stored any others.
  Value evaluate(Values values, const Lanes& lanes, Ir& faulted) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i].ir == nullptr) values[i] = b_.load(rows_[i], lanes);
    }
    for (const Node& node : spec_.nodes) values.push_back(emit_node(b_, node, values));
    if (Ir faults = b_.take_faults()) {
      if (lanes.mask != nullptr) faults = b_.CreateAnd(faults, lanes.mask);
      faulted = b_.CreateOr(faulted, b_.CreateOrReduce(faults));
    }
    for (std::size_t i = 0; i < spec_.stores.size(); ++i) {
      b_.store(values[spec_.stores[i].value], rows_[spec_.inputs.size() + i], lanes);
    }
    return values.back();
  }

  // Steps along a row: whole vectors, and then the same code once more under a mask. Here and
  // below, state[0] says whether anything has faulted.
  Carried along_row(Carried state, llvm::function_ref<Carried(const Lanes&, Carried)> step) {
    Ir rest = b_.CreateAnd(column_count(), b_.lanes() - 1);
    Ir whole = b_.CreateSub(column_count(), rest);
    state = when(b_.CreateIsNotNull(whole), state, [&] {
      for (std::size_t i = 0; i < rows_.size(); ++i) {
        rows_[i].ahead = b_.look_ahead(rows_[i], row_, row_strides_[i], column_count());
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

  Ir map_row(Ir faulted) {
    const Values uniform = load_uniform();
    return along_row({faulted}, [&](const Lanes& lanes, Carried state) {
      b_.store(evaluate(uniform, lanes, state[0]), output(), lanes);
      return state;
    })[0];
  }

  // The rest of the state is what a fold has so far.
  static Partial partial(const Carried& state) {
    return {state[1], state.size() > 2 ? state[2] : nullptr};
  }

  void fold_in(Carried& state, const Partial& later) const {
    const Partial best = combiner_.combine(partial(state), later);
    state[1] = best.value;
    if (state.size() > 2) state[2] = best.position;
  }

  // Folds each column of the next rows into its element of the output.
  Ir fold_band(Ir faulted) {
    const bool positions = finds_position(spec_.sink.fold);
    Ir first = row_;
    Ir count = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, b_.CreateSub(row_count(), first),
                                        b_.getInt64(kBandRows));
    return along_row({faulted}, [&](const Lanes& lanes, Carried state) {
      move_to(first);
      state.push_back(b_.load(output(), lanes).ir);
      if (positions) state.push_back(b_.load(rows_.back(), lanes).ir);
      state = loop(count, 1, state, [&](Ir row, Carried next) {
        move_to(b_.CreateAdd(first, row));
        const Value value = evaluate(load_uniform(), lanes, next[0]);
        fold_in(next, {value.ir, b_.splat(b_.CreateAdd(first_position(), row_))});
        return next;
      });
      move_to(first);
      if (positions) b_.store({state[2], DType::kInt64}, rows_.back(), lanes);
      b_.store({state[1], dtype_}, output(), lanes);
      return Carried{state[0]};
    })[0];
  }

  // Folds a row lane by lane, then the lanes together, then that into the output.
  Ir fold_row(Ir faulted) {
    const bool positions = finds_position(spec_.sink.fold);
    const Values uniform = load_uniform();
    Carried state{faulted, combiner_.identity()};
    if (positions) state.push_back(b_.splat(b_.getInt32(0)));
    state = along_row(state, [&](const Lanes& lanes, Carried next) {
      Ir value = evaluate(uniform, lanes, next[0]).ir;
      if (lanes.mask != nullptr) value = b_.CreateSelect(lanes.mask, value, combiner_.identity());
      fold_in(next, {value, b_.splat(b_.CreateTrunc(lanes.column, b_.getInt32Ty()))});
      return next;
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
