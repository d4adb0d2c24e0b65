#include "daemon/compiler/jit.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/Support/TargetSelect.h>

#include "daemon/compiler/host_kernel.h"

namespace opchain::daemon {
namespace {

namespace orc = llvm::orc;

// Where kernels find vector math, fmod, and float16 conversions on processors without them.
constexpr const char* kRuntimeLibraries[] = {"libmvec.so.1", "libm.so.6", "libgcc_s.so.1"};

constexpr char kSymbol[] = "kernel";

Status compile_failure(llvm::Error error) {
  return failure(ErrorCode::kInternal, "can't compile a kernel: {}",
                 llvm::toString(std::move(error)));
}

// All that decides the machine code.
std::string identity(const llvm::TargetMachine& machine, const llvm::Module& module) {
  std::string text;
  llvm::raw_string_ostream(text) << OPCHAIN_VERSION " " LLVM_VERSION_STRING " "
                                 << machine.getTargetCPU() << ' '
                                 << machine.getTargetFeatureString() << '\n'
                                 << module;
  return text;
}

unsigned register_bytes(const llvm::TargetMachine& machine) {
  const llvm::MCSubtargetInfo& target = *machine.getMCSubtargetInfo();
  if (target.checkFeatures("+avx512dq")) return 64;
  return target.checkFeatures("+avx2") ? 32 : 16;
}

}  // namespace

struct Jit::Session {
  Session(orc::JITTargetMachineBuilder machine,
          std::unique_ptr<orc::ExecutorProcessControl> process)
      : target(std::move(machine)), execution(std::move(process)) {}
  ~Session() { llvm::consumeError(execution.endSession()); }

  const orc::JITTargetMachineBuilder target;
  orc::ExecutionSession execution;
  orc::ObjectLinkingLayer linker{execution};
  orc::JITDylib& library = execution.createBareJITDylib("runtime");
  // Linking is brief, and with one thread at a time it ends on the thread that asked for it.
  std::mutex linking;
  std::uint64_t serial = 0;
};

Result<std::shared_ptr<Jit::Session>> Jit::session() {
  const std::lock_guard lock(mutex_);
  if (session_) return session_;
  [[maybe_unused]] static const bool registered =
      !llvm::InitializeNativeTarget() && !llvm::InitializeNativeTargetAsmPrinter();

  auto target = orc::JITTargetMachineBuilder::detectHost();
  if (!target) return compile_failure(target.takeError());
  if (!processor_.empty()) target->setCPU(processor_).setFeatures("");
  target->setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  target->getOptions().AllowFPOpFusion = llvm::FPOpFusion::Strict;

  auto process = orc::SelfExecutorProcessControl::Create();
  if (!process) return compile_failure(process.takeError());
  auto session = std::make_shared<Session>(std::move(*target), std::move(*process));
  for (const char* name : kRuntimeLibraries) {
    auto symbols = orc::DynamicLibrarySearchGenerator::Load(name, '\0');
    if (!symbols) return compile_failure(symbols.takeError());
    session->library.addGenerator(std::move(*symbols));
  }
  return session_ = std::move(session);
}

Result<Code> Jit::compile(const KernelSpec& spec) {
  const Result<std::shared_ptr<Session>> started = session();
  if (!started.ok()) return started.status();
  const std::shared_ptr<Session>& session = *started;

  auto machine = orc::JITTargetMachineBuilder(session->target).createTargetMachine();
  if (!machine) return compile_failure(machine.takeError());
  llvm::LLVMContext context;
  llvm::Module module(kSymbol, context);
  module.setDataLayout((*machine)->createDataLayout());
  module.setTargetTriple((*machine)->getTargetTriple().str());
  emit_host_kernel(spec, kSymbol, register_bytes(**machine), module);

  const std::string key = identity(**machine, module);
  std::optional<std::string> object = folder_.load(key);
  const bool from_disk = object.has_value();
  if (!from_disk) {
    check_invariant(!llvm::verifyModule(module, &llvm::errs()), "generated code is well formed");
    auto compiled = orc::SimpleCompiler(**machine)(module);
    if (!compiled) return compile_failure(compiled.takeError());
    object = (*compiled)->getBuffer().str();
    folder_.store(key, *object);
  }

  // A library for each kernel lets them all have one name, and go one at a time.
  const std::lock_guard lock(session->linking);
  orc::JITDylib& library = session->execution.createBareJITDylib(std::to_string(session->serial++));
  const std::shared_ptr<orc::JITDylib> memory(&library, [session](orc::JITDylib* held) {
    llvm::consumeError(session->execution.removeJITDylib(*held));
    session->execution.getSymbolStringPool()->clearDeadEntries();
  });
  library.addToLinkOrder(session->library);
  if (auto error = session->linker.add(library, llvm::MemoryBuffer::getMemBufferCopy(*object))) {
    return compile_failure(std::move(error));
  }
  auto symbol = session->execution.lookup({&library}, kSymbol);
  if (!symbol) return compile_failure(symbol.takeError());
  return Code{symbol->getAddress().toPtr<KernelFunction*>(), memory, from_disk};
}

}  // namespace opchain::daemon
