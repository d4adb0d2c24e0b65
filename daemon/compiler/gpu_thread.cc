#include "daemon/compiler/gpu_thread.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace opchain::daemon {

using Ir = GpuThread::Ir;

GpuThread::GpuThread(const GpuSpec& spec, llvm::Function* kernel)
    : VectorBuilder(llvm::BasicBlock::Create(kernel->getContext(), "", kernel), 1, kGpu),
      spec_(spec),
      parameter_(spec),
      kernel_(kernel) {}

Ir GpuThread::word(std::size_t which, llvm::Type* type) {
  Ir at = CreateConstInBoundsGEP1_64(getInt64Ty(), kernel_->getArg(0), which);
  return CreateLoad(type != nullptr ? type : index_type(), at);
}

Ir GpuThread::special_register(llvm::Intrinsic::ID which) {
  return CreateZExt(CreateIntrinsic(getInt32Ty(), which, {}), index_type());
}

llvm::AllocaInst* GpuThread::variable(llvm::Type* type) {
  llvm::BasicBlock& entry = kernel_->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

void GpuThread::when(Ir condition, llvm::function_ref<void()> then,
                     llvm::function_ref<void()> otherwise) {
  auto* yes = llvm::BasicBlock::Create(getContext(), "", kernel_);
  auto* no = llvm::BasicBlock::Create(getContext(), "", kernel_);
  auto* after = llvm::BasicBlock::Create(getContext(), "", kernel_);
  CreateCondBr(condition, yes, no);
  SetInsertPoint(yes);
  then();
  CreateBr(after);
  SetInsertPoint(no);
  if (otherwise) otherwise();
  CreateBr(after);
  SetInsertPoint(after);
}

void GpuThread::loop(Ir first, llvm::function_ref<Ir(Ir)> wanted, llvm::function_ref<Ir(Ir)> body) {
  auto* head = llvm::BasicBlock::Create(getContext(), "", kernel_);
  auto* inside = llvm::BasicBlock::Create(getContext(), "", kernel_);
  auto* after = llvm::BasicBlock::Create(getContext(), "", kernel_);
  llvm::BasicBlock* before = CreateBr(head)->getParent();
  SetInsertPoint(head);
  llvm::PHINode* counter = CreatePHI(first->getType(), 2);
  counter->addIncoming(first, before);
  CreateCondBr(wanted(counter), inside, after);
  SetInsertPoint(inside);
  Ir next = body(counter);
  counter->addIncoming(next, CreateBr(head)->getParent());
  SetInsertPoint(after);
}

Ir GpuThread::divide(Ir position, std::size_t axis) {
  if (!parameter_.has_multipliers()) return CreateUDiv(position, word(parameter_.extent(axis)));
  const auto multiply =
      spec_.wide ? llvm::Intrinsic::nvvm_mulhi_ull : llvm::Intrinsic::nvvm_mulhi_ui;
  Ir high = CreateIntrinsic(index_type(), multiply, {position, word(parameter_.multiplier(axis))});
  return CreateLShr(CreateAdd(high, position), word(parameter_.shift(axis)));
}

GpuThread::Place GpuThread::locate(Place place, Ir position, std::size_t first_axis,
                                   std::size_t end_axis) {
  for (std::size_t axis = end_axis; axis-- > first_axis;) {
    Ir along = position;
    position = index(0);
    if (axis > first_axis) {
      position = divide(along, axis);
      along = CreateSub(along, CreateMul(position, word(parameter_.extent(axis))));
    }
    if (axis == spec_.column_axis()) {
      place.row = position;
      place.group = along;
      continue;
    }
    for (std::size_t array = 0; array < spec_.arrays(); ++array) {
      Ir moved = CreateMul(along, word(parameter_.stride(axis, array)));
      place.offsets[array] = CreateAdd(place.offsets[array], moved);
    }
  }
  return place;
}

GpuThread::Place GpuThread::locate_unit(Ir unit) {
  return locate({llvm::SmallVector<Ir>(spec_.arrays(), index(0))}, unit, 0, spec_.kept_rank);
}

GpuThread::Place GpuThread::locate_step(Place unit, Ir step) {
  return locate(std::move(unit), step, spec_.kept_rank, spec_.rank());
}

Ir GpuThread::column(const Place& place, unsigned lane) {
  if (spec_.columns_are_folded || spec_.lanes == 1) {
    return CreateAdd(CreateMul(place.group, index(spec_.lanes)), index(lane));
  }
  return CreateAdd(CreateMul(place.group, word(GpuParameter::kGroupStep)),
                   CreateMul(index(lane), word(GpuParameter::kLaneStep)));
}

Ir GpuThread::offset(const Place& place, std::size_t array, unsigned lane) {
  const Input kind = spec_.array(array);
  if (place.group == nullptr || kind.stride == Stride::kUniform) return place.offsets[array];
  Ir along = column(place, lane);
  if (lane > 0) along = CreateSelect(has_column(along), along, column(place, 0));
  Ir stride = kind.stride == Stride::kDense ? index(item_size(kind.dtype))
                                            : word(parameter_.stride(spec_.column_axis(), array));
  return CreateAdd(place.offsets[array], CreateMul(along, stride));
}

Ir GpuThread::address(std::size_t array, Ir offset) {
  Ir origin = CreateIntToPtr(word(parameter_.origin(array), getInt64Ty()), getPtrTy(kGlobalMemory));
  return CreatePtrAdd(origin, CreateSExt(offset, getInt64Ty()));
}

Value GpuThread::from_stored(Ir scalar, DType dtype) {
  return {splat(dtype == DType::kBool ? CreateIsNotNull(scalar) : scalar), dtype};
}

Ir GpuThread::to_stored(Value value) {
  if (value.dtype == DType::kBool) value = convert(value, DType::kUInt8);
  return CreateExtractElement(value.ir, std::uint64_t{0});
}

GpuThread::ByLane GpuThread::load_lanes(const Place& place, std::size_t array) {
  const Input kind = spec_.array(array);
  llvm::Type* type = stored_type(kind.dtype);
  ByLane values;
  if (spec_.is_scalar(array)) values.assign(spec_.lanes, word(parameter_.origin(array), type));
  for (unsigned lane = values.size(); lane < spec_.lanes; ++lane) {
    const bool repeats = lane > 0 && kind.stride == Stride::kUniform;
    values.push_back(repeats ? values[0]
                             : CreateLoad(type, address(array, offset(place, array, lane))));
  }
  return values;
}

void GpuThread::store_lanes(const Place& place, std::size_t array, const ByLane& values) {
  for (unsigned lane = 0; lane < spec_.lanes; ++lane) {
    CreateStore(values[lane], address(array, offset(place, array, lane)));
  }
}

// Narrow elements are packed into 32-bit words, as PTX's vectors have at most four members.
llvm::FixedVectorType* GpuThread::access_type(DType dtype) {
  const unsigned bytes = spec_.access_bytes(dtype);
  if (item_size(dtype) >= 4) {
    return llvm::FixedVectorType::get(stored_type(dtype), bytes / item_size(dtype));
  }
  const unsigned member = std::min(bytes, 4U);
  return llvm::FixedVectorType::get(getIntNTy(8 * member), bytes / member);
}

Ir GpuThread::vector_address(const Place& place, std::size_t array, unsigned lane) {
  const std::size_t item = item_size(spec_.array(array).dtype);
  Ir first = CreateAdd(place.offsets[array], CreateMul(place.group, index(spec_.lanes * item)));
  return CreatePtrAdd(address(array, first), getInt64(lane * item));
}

GpuThread::ByLane GpuThread::load_vector(const Place& place, std::size_t array) {
  const DType dtype = spec_.array(array).dtype;
  llvm::FixedVectorType* type = access_type(dtype);
  ByLane values;
  while (values.size() < spec_.lanes) {
    Ir vector = CreateAlignedLoad(type, vector_address(place, array, values.size()),
                                  llvm::Align(spec_.access_bytes(dtype)));
    for (unsigned i = 0; i < type->getNumElements(); ++i) {
      Ir member = CreateExtractElement(vector, i);
      for (unsigned bit = 0; bit < type->getScalarSizeInBits(); bit += 8 * item_size(dtype)) {
        values.push_back(
            CreateTrunc(bit > 0 ? CreateLShr(member, bit) : member, stored_type(dtype)));
      }
    }
  }
  return values;
}

void GpuThread::store_vector(const Place& place, std::size_t array, const ByLane& values) {
  const DType dtype = spec_.array(array).dtype;
  llvm::FixedVectorType* type = access_type(dtype);
  for (unsigned lane = 0; lane < spec_.lanes;) {
    Ir at = vector_address(place, array, lane);
    Ir vector = llvm::PoisonValue::get(type);
    for (unsigned i = 0; i < type->getNumElements(); ++i) {
      Ir member = nullptr;
      for (unsigned bit = 0; bit < type->getScalarSizeInBits(); bit += 8 * item_size(dtype)) {
        Ir value = CreateZExt(values[lane++], type->getElementType());
        member = bit > 0 ? CreateOr(member, CreateShl(value, bit)) : value;
      }
      vector = CreateInsertElement(vector, member, i);
    }
    CreateAlignedStore(vector, at, llvm::Align(spec_.access_bytes(dtype)));
  }
}

bool GpuThread::is_vector(std::size_t array) const {
  return spec_.lanes > 1 && spec_.array(array).stride == Stride::kDense;
}

void GpuThread::by_alignment(const Place& place, std::size_t first_array, std::size_t end_array,
                             llvm::function_ref<void(std::size_t, bool)> access) {
  const auto each = [&](bool vectors) {
    for (std::size_t array = first_array; array < end_array; ++array) {
      if (is_vector(array)) access(array, vectors);
    }
  };
  when(
      CreateICmpULT(place.group, word(GpuParameter::kWholeGroups)), [&] { each(true); },
      [&] { each(false); });
}

llvm::SmallVector<GpuThread::ByLane> GpuThread::load_inputs(const Place& place) {
  llvm::SmallVector<ByLane> inputs(spec_.graph.inputs.size());
  for (std::size_t array = 0; array < inputs.size(); ++array) {
    if (!is_vector(array)) inputs[array] = load_lanes(place, array);
    while (inputs[array].size() < spec_.lanes) {
      inputs[array].push_back(variable(stored_type(spec_.array(array).dtype)));
    }
  }
  by_alignment(place, 0, inputs.size(), [&](std::size_t array, bool vector) {
    const ByLane values = vector ? load_vector(place, array) : load_lanes(place, array);
    for (unsigned lane = 0; lane < spec_.lanes; ++lane)
      CreateStore(values[lane], inputs[array][lane]);
  });
  for (std::size_t array = 0; array < inputs.size(); ++array) {
    if (!is_vector(array)) continue;
    for (Ir& lane : inputs[array]) lane = read(llvm::cast<llvm::AllocaInst>(lane));
  }
  return inputs;
}

void GpuThread::store_outputs(const Place& place, llvm::ArrayRef<ByLane> values) {
  const std::size_t first = spec_.graph.inputs.size();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!is_vector(first + i)) store_lanes(place, first + i, values[i]);
  }
  by_alignment(place, first, first + values.size(), [&](std::size_t array, bool vector) {
    if (vector) return store_vector(place, array, values[array - first]);
    store_lanes(place, array, values[array - first]);
  });
}

}  // namespace opchain::daemon
