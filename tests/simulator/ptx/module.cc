#include "module.h"

#include <algorithm>
#include <cstring>

#include "decoder.h"

namespace opchain::simulator {
namespace {

std::vector<Declaration> read_parameters(Tokens& tokens) {
  std::vector<Declaration> parameters;
  if (!tokens.accept("(")) return parameters;
  while (!tokens.accept(")")) {
    tokens.expect(".param");
    parameters.push_back(read_declaration(tokens));
    tokens.accept(",");
  }
  return parameters;
}

Dimensions read_dimensions(Tokens& tokens) {
  Dimensions extent;
  extent.x = tokens.integer();
  if (tokens.accept(",")) extent.y = tokens.integer();
  if (tokens.accept(",")) extent.z = tokens.integer();
  return extent;
}

uint64_t volume(Dimensions extent) { return uint64_t{extent.x} * extent.y * extent.z; }

}  // namespace

Module::Module(std::string_view ptx) : text_(ptx) {
  Tokens tokens(text_);
  while (!tokens.peek().empty()) {
    const std::string_view word = tokens.peek();
    if (word == ".version" || word == ".target" || word == ".address_size" || word == ".file" ||
        word == ".pragma") {
      tokens.skip_line();
      continue;
    }
    tokens.next();
    if (word == ".entry") {
      read_kernel(tokens);
    } else if (word == ".func") {
      read_function(tokens);
    } else if (word == ".global" || word == ".const") {
      read_variable(tokens);
    } else if (word == ".shared") {
      const Declaration variable = read_declaration(tokens);
      shared[variable.name] = variable;
      tokens.expect(";");
    } else if (word == ".section") {
      tokens.next();
      tokens.block();
    } else if (word != ".visible" && word != ".weak" && word != ".extern" && word != ".common") {
      unsupported("the directive " + std::string(word));
    }
  }
}

const Kernel* Module::find(std::string_view name) const {
  const auto found = kernels_.find(name);
  return found == kernels_.end() ? nullptr : &found->second;
}

void Module::read_variable(Tokens& tokens) {
  Declaration variable = read_declaration(tokens);
  std::vector<uint64_t> values;
  const bool initialised = tokens.accept("=");
  while (initialised && tokens.peek() != ";") {
    if (starts_literal(tokens.peek())) {
      values.push_back(read_literal(tokens, variable.type));
    } else if (!tokens.accept("{") && !tokens.accept("}") && !tokens.accept(",")) {
      unsupported("the initialiser of " + std::string(variable.name));
    }
  }
  tokens.expect(";");

  const uint32_t width = variable.type.bytes();
  variable.bytes = std::max<uint32_t>(variable.bytes, values.size() * width);
  auto size = static_cast<uint32_t>(variables.size());
  const uint32_t offset = place(variable, size);
  variables.resize(size);
  for (size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&variables[offset + i * width], &values[i], width);
  }
  addresses[variable.name] = window(Space::kVariables) + offset;
}

void Module::read_kernel(Tokens& tokens) {
  const std::string_view name = tokens.next();
  Kernel& kernel = kernels_[name];
  kernel.module = this;
  kernel.function.name = name;
  kernel.function.parameters = read_parameters(tokens);
  kernel.parameter_bytes = 0;
  for (const Declaration& parameter : kernel.function.parameters) {
    place(parameter, kernel.parameter_bytes);
  }
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.next();
    if (word == ".maxntid") {
      kernel.largest_block = read_dimensions(tokens);
    } else if (word == ".reqntid") {
      kernel.required_block = read_dimensions(tokens);
    } else if (word == ".minnctapersm" || word == ".maxnreg") {
      tokens.integer();
    } else {
      unsupported("the directive " + std::string(word));
    }
  }
  if (!tokens.accept(";")) kernel.function.body = tokens.block();
}

void Module::read_function(Tokens& tokens) {
  Function function;
  function.results = read_parameters(tokens);
  function.name = tokens.next();
  function.parameters = read_parameters(tokens);
  tokens.accept(".noreturn");
  if (tokens.accept(";")) {
    functions.emplace(function.name, function);
  } else {
    function.body = tokens.block();
    functions[function.name] = function;
  }
}

const Code& Kernel::code() const {
  const std::lock_guard lock(mutex);
  if (!decoded) decoded = Decoder(*this).decode();
  return *decoded;
}

std::shared_ptr<Program> Program::parse(std::string_view ptx) {
  return std::make_shared<Module>(ptx);
}

size_t parameter_bytes(const Kernel& kernel) { return kernel.parameter_bytes; }

bool accepts_block(const Kernel& kernel, Dimensions block) {
  if (const std::optional<Dimensions>& required = kernel.required_block) {
    return block.x == required->x && block.y == required->y && block.z == required->z;
  }
  return !kernel.largest_block || volume(block) <= volume(*kernel.largest_block);
}

}  // namespace opchain::simulator
