// The outline of a program: its variables, and the signatures and text of its functions.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "code.h"
#include "program.h"
#include "tokens.h"

namespace opchain::simulator {

class Module;

struct Function {
  std::string_view name;
  std::vector<Declaration> results;
  std::vector<Declaration> parameters;
  // With its braces. Empty where the function is only declared.
  std::string_view body;
};

struct Kernel {
  // Decodes it the first time.
  const Code& code() const;

  const Module* module = nullptr;
  Function function;
  uint32_t parameter_bytes = 0;
  std::optional<Dimensions> largest_block;
  std::optional<Dimensions> required_block;

  mutable std::mutex mutex;
  mutable std::optional<Code> decoded;
};

class Module final : public Program {
 public:
  explicit Module(std::string_view ptx);

  [[nodiscard]] const Kernel* find(std::string_view name) const override;

  std::map<std::string_view, Function> functions;
  // Those in shared memory, which each kernel lays out for itself.
  std::map<std::string_view, Declaration> shared;
  // The generic addresses of those in global and constant memory.
  std::map<std::string_view, uint64_t> addresses;
  // What those hold, which kernels may change.
  mutable std::vector<std::byte> variables;

 private:
  void read_variable(Tokens& tokens);
  void read_kernel(Tokens& tokens);
  void read_function(Tokens& tokens);

  std::string text_;
  std::map<std::string_view, Kernel> kernels_;
};

}  // namespace opchain::simulator
