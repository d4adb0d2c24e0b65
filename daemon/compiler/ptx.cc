#include "daemon/compiler/ptx.h"

#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PassInstrumentation.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/xxhash.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar/DCE.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/SROA.h>
#include <llvm/Transforms/Scalar/Scalarizer.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "daemon/compiler/gpu_kernel.h"

// The Toolkit's math library, as bitcode. A node that runs kernels needs only the driver.
asm(".pushsection .rodata\n"
    ".balign 8\n"
    "opchain_libdevice:\n"
    ".incbin \"" OPCHAIN_LIBDEVICE
    "\"\n"
    "opchain_libdevice_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const char opchain_libdevice[], opchain_libdevice_end[];

namespace opchain::daemon {
namespace {

constexpr char kTriple[] = "nvptx64-nvidia-cuda";
constexpr char kProcessor[] = "sm_80";
constexpr char kFeatures[] = "+ptx80";

Status compile_failure(const std::string& cause) {
  return failure(ErrorCode::kInternal, "can't compile a kernel: {}", cause);
}

llvm::StringRef libdevice() {
  return {opchain_libdevice, reinterpret_cast<std::uintptr_t>(opchain_libdevice_end) -
                                 reinterpret_cast<std::uintptr_t>(opchain_libdevice)};
}

// Before there are threads, as LLVM keeps its list of targets without a lock.
const llvm::Target* const kTarget = [] {
  LLVMInitializeNVPTXTargetInfo();
  std::string error;
  return llvm::TargetRegistry::lookupTarget(kTriple, error);
}();

// Division and square roots are IEEE's, and subnormals kept, unless an option says otherwise.
std::unique_ptr<llvm::TargetMachine> make_machine() {
  [[maybe_unused]] static const bool registered = [] {
    check_invariant(kTarget != nullptr, "LLVM has its NVPTX backend");
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    return true;
  }();
  llvm::TargetOptions options;
  // This also marks each operation `.rn`, which keeps the driver from contracting it.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      kTarget->createTargetMachine(kTriple, kProcessor, kFeatures, options, std::nullopt));
}

// All that decides the PTX.
std::string identity(const llvm::Module& module) {
  static const std::uint64_t library = llvm::xxh3_64bits(libdevice());
  std::string text;
  llvm::raw_string_ostream(text) << OPCHAIN_VERSION " " LLVM_VERSION_STRING " " << kProcessor << ' '
                                 << kFeatures << ' ' << library << '\n'
                                 << module;
  return text;
}

// A few passes by hand, as LLVM's standard pipelines would link in all of its optimiser.
void simplify(llvm::Function& function) {
  llvm::FunctionAnalysisManager analyses;
  analyses.registerPass([] { return llvm::AssumptionAnalysis(); });
  analyses.registerPass([] { return llvm::DominatorTreeAnalysis(); });
  analyses.registerPass([] { return llvm::PassInstrumentationAnalysis(); });
  analyses.registerPass([] { return llvm::TargetIRAnalysis(); });
  analyses.registerPass([] { return llvm::TargetLibraryAnalysis(); });
  llvm::FunctionPassManager passes;
  passes.addPass(llvm::SROAPass(llvm::SROAOptions::PreserveCFG));
  passes.addPass(llvm::ScalarizerPass());
  passes.addPass(llvm::EarlyCSEPass());
  passes.addPass(llvm::SimplifyCFGPass());
  passes.addPass(llvm::EarlyCSEPass());
  passes.addPass(llvm::DCEPass());
  passes.run(function, analyses);
}

// libdevice asks how it is being compiled. LLVM's own answers would make its roots approximate.
void answer_reflection(llvm::Module& module) {
  llvm::Function* reflect = module.getFunction("__nvvm_reflect");
  if (reflect == nullptr) return;
  for (llvm::User* user : llvm::make_early_inc_range(reflect->users())) {
    auto* call = llvm::cast<llvm::CallInst>(user);
    llvm::StringRef question;
    llvm::getConstantStringInfo(call->getArgOperand(0), question);
    const int answer = question == "__CUDA_ARCH" ? 800 : question.starts_with("__CUDA_PREC_");
    call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), answer));
    call->eraseFromParent();
  }
}

bool inline_calls(llvm::Function& kernel) {
  llvm::SmallVector<llvm::CallBase*> calls;
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
    const llvm::Function* callee = call != nullptr ? call->getCalledFunction() : nullptr;
    if (callee != nullptr && !callee->isDeclaration()) calls.push_back(call);
  }
  for (llvm::CallBase* call : calls) {
    llvm::InlineFunctionInfo info;
    check_invariant(llvm::InlineFunction(*call, info).isSuccess(), "libdevice can be inlined");
  }
  return !calls.empty();
}

// Leaves the kernel as the module's only function.
Status link_libdevice(llvm::Module& module, llvm::Function& kernel) {
  const auto is_math = [](const llvm::Function& f) { return f.getName().starts_with("__nv_"); };
  if (llvm::none_of(module, is_math)) return {};
  auto library = llvm::getLazyBitcodeModule({libdevice(), "libdevice"}, module.getContext());
  if (!library) return compile_failure(llvm::toString(library.takeError()));
  (*library)->setTargetTriple(kTriple);
  (*library)->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded)) {
    return compile_failure("libdevice doesn't link");
  }
  answer_reflection(module);

  llvm::SmallVector<llvm::Function*> linked;
  for (llvm::Function& function : module) {
    if (&function != &kernel && !function.isDeclaration()) linked.push_back(&function);
  }
  for (llvm::Function* function : linked) simplify(*function);
  while (inline_calls(kernel)) {
  }
  for (llvm::Function* function : linked) function->dropAllReferences();
  for (llvm::Function* function : linked) function->eraseFromParent();
  for (llvm::GlobalVariable& table : llvm::make_early_inc_range(module.globals())) {
    table.removeDeadConstantUsers();
    if (table.use_empty()) table.eraseFromParent();
  }
  return {};
}

}  // namespace

Result<Ptx> compile_ptx(const GpuSpec& spec, const KernelFolder& folder) {
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine();
  llvm::LLVMContext context;
  llvm::Module module(Ptx::kEntry, context);
  module.setDataLayout(machine->createDataLayout());
  module.setTargetTriple(kTriple);
  llvm::Function& kernel = *emit_gpu_kernel(spec, Ptx::kEntry, module);

  const std::string key = identity(module);
  if (std::optional<std::string> text = folder.load(key)) return Ptx{std::move(*text), true};

  check_invariant(!llvm::verifyModule(module, &llvm::errs()), "generated code is well formed");
  OPCHAIN_RETURN_IF_FAILED(link_libdevice(module, kernel));
  simplify(kernel);
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  {
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                     llvm::CodeGenFileType::AssemblyFile)) {
      return compile_failure("LLVM can't write PTX");
    }
    passes.run(module);
  }
  Ptx ptx{std::string(text)};
  folder.store(key, ptx.text);
  return ptx;
}

}  // namespace opchain::daemon
