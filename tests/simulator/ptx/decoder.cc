#include "decoder.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "machine.h"

namespace opchain::simulator {
namespace {

const Instruction* jump(const Instruction* self, uint64_t* /*frame*/, Thread& /*thread*/) {
  return self + self->offset;
}

template <bool When>
const Instruction* jump_if(const Instruction* self, uint64_t* frame, Thread& /*thread*/) {
  return (frame[self->slots[0]] != 0) == When ? self + self->offset : self + 1;
}

// Is followed by `tag` jumps, of which it picks one.
const Instruction* pick(const Instruction* self, uint64_t* frame, Thread& thread) {
  const auto index = from_slot<uint32_t>(frame[self->slots[0]]);
  if (index >= self->tag) thread.fail(Trap::Kind::kIllegalAddress, self, "a branch past its table");
  return self + 1 + index;
}

const Instruction* end(const Instruction* /*self*/, uint64_t* /*frame*/, Thread& thread) {
  thread.state = Thread::State::kEnded;
  return nullptr;
}

const Instruction* trap(const Instruction* self, uint64_t* /*frame*/, Thread& thread) {
  thread.fail(Trap::Kind::kTrap, self, "a trap");
}

// A function's return address is 0 unless it is running.
const Instruction* enter(const Instruction* self, uint64_t* frame, Thread& thread) {
  if (frame[self->slots[0]] != 0) unsupported("recursion");
  frame[self->slots[0]] = self + 1 - thread.machine->code.instructions.data();
  return self + self->offset;
}

const Instruction* go_back(const Instruction* self, uint64_t* frame, Thread& thread) {
  return &thread.machine->code.instructions[std::exchange(frame[self->slots[0]], 0)];
}

const Instruction* copy_local(const Instruction* self, uint64_t* frame, Thread& thread) {
  std::memmove(thread.local + frame[self->slots[0]], thread.local + frame[self->slots[1]],
               self->offset);
  return self + 1;
}

Statement split(std::string_view mnemonic) {
  Statement statement;
  while (!mnemonic.empty()) {
    const std::string_view part = mnemonic.substr(0, mnemonic.find('.'));
    mnemonic.remove_prefix(std::min(part.size() + 1, mnemonic.size()));
    if (statement.name.empty()) {
      statement.name = part;
    } else if (const std::optional<Type> type = Type::named(part)) {
      statement.types.push_back(*type);
    } else {
      statement.modifiers.push_back(part);
    }
  }
  return statement;
}

std::vector<std::string_view> read_names(Tokens& tokens) {
  std::vector<std::string_view> names;
  if (!tokens.accept("(")) return names;
  while (!tokens.accept(")")) {
    if (tokens.peek().empty()) tokens.expect(")");
    names.push_back(tokens.next());
    tokens.accept(",");
  }
  tokens.accept(",");
  return names;
}

}  // namespace

bool Statement::take(std::string_view modifier) { return std::erase(modifiers, modifier) > 0; }

std::string_view Statement::take_any(std::initializer_list<std::string_view> choices) {
  for (const std::string_view choice : choices) {
    if (take(choice)) return choice;
  }
  return {};
}

Slot Statement::second_result() const {
  return operands.at(0).slots.size() > 1 ? operands[0].slots[1] : kDiscard;
}

Code Decoder::decode() && {
  code_.frame.assign(kFixedSlots, 0);
  dynamic_shared_ = new_slot();
  try {
    Scope scope;
    uint32_t size = 0;
    for (const Declaration& parameter : kernel_.function.parameters) {
      scope.variables[parameter.name] = {Space::kParameter, constant(place(parameter, size))};
    }
    decode_body(kernel_.function, std::move(scope));
    const auto waiting = [](const auto& entry) { return !entry.second.start; };
    while (std::ranges::any_of(callees_, waiting)) {
      decode_callee(std::ranges::find_if(callees_, waiting)->second);
    }
  } catch (const std::exception& error) {
    throw std::runtime_error(std::string(kernel_.function.name) + ": at `" +
                             std::string(statement_) + "`: " + error.what());
  }
  for (const auto& [name, callee] : callees_) {
    for (const size_t call : callee.calls) aim(call, *callee.start);
  }
  if (std::ranges::any_of(module_shared_, [&](const auto& entry) {
        return entry.second.address == dynamic_shared_;
      })) {
    code_.frame[dynamic_shared_] = place({{}, {}, 16, 0}, code_.shared_bytes);
  }
  return std::move(code_);
}

void Decoder::decode_callee(Callee& callee) {
  const Function& function = *callee.function;
  Scope scope;
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    scope.variables[function.parameters[i].name] = {Space::kLocal, constant(callee.parameters[i])};
  }
  for (size_t i = 0; i < function.results.size(); ++i) {
    scope.variables[function.results[i].name] = {Space::kLocal, constant(callee.results[i])};
  }
  current_ = &callee;
  callee.start = code_.instructions.size();
  decode_body(function, std::move(scope));
}

void Decoder::decode_body(const Function& function, Scope parameters) {
  if (function.body.empty()) unsupported("the external function " + std::string(function.name));
  scopes_.clear();
  scopes_.push_back(std::move(parameters));
  Tokens tokens(function.body);
  while (!tokens.peek().empty()) {
    statement_ = tokens.statement();
    temporaries_used_ = 0;
    if (tokens.accept("{")) {
      scopes_.emplace_back();
    } else if (tokens.accept("}")) {
      close_scope();
    } else if (tokens.peek().starts_with('.')) {
      directive(tokens);
    } else if (tokens.accept("@")) {
      const bool negated = tokens.accept("!");
      const Slot guard = named(tokens.next()).slots[0];
      const size_t test = code_.instructions.size();
      if (tokens.accept("bra") || tokens.accept("bra.uni")) {
        emit(negated ? jump_if<false> : jump_if<true>, {guard});
        scopes_.back().jumps.push_back({test, tokens.next()});
      } else {
        emit(negated ? jump_if<true> : jump_if<false>, {guard});
        instruction(tokens.next(), tokens);
        aim(test, code_.instructions.size());
      }
    } else if (!tokens.accept(";")) {
      const std::string_view word = tokens.next();
      if (!tokens.accept(":")) {
        instruction(word, tokens);
      } else if (tokens.accept(".branchtargets")) {
        std::vector<std::string_view>& table = branch_tables_[word] = {tokens.next()};
        while (tokens.accept(",")) table.push_back(tokens.next());
      } else {
        scopes_.back().labels[word] = code_.instructions.size();
      }
    }
  }
  if (const std::vector<Jump>& jumps = scopes_.back().jumps; !jumps.empty()) {
    unsupported("the unknown label " + std::string(jumps[0].label));
  }
  leave();
}

void Decoder::close_scope() {
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const Jump& pending : scope.jumps) {
    if (const auto label = scope.labels.find(pending.label); label != scope.labels.end()) {
      aim(pending.instruction, label->second);
    } else {
      scopes_.back().jumps.push_back(pending);
    }
  }
}

void Decoder::directive(Tokens& tokens) {
  if (tokens.peek() == ".loc") return tokens.skip_line();
  const std::string_view word = tokens.next();
  Scope& scope = scopes_.back();
  if (word == ".pragma") {
    tokens.next();
  } else if (word == ".reg" || word.starts_with(".reg.")) {
    while (tokens.peek().starts_with('.')) tokens.next();
    do {
      const std::string_view name = tokens.next();
      if (tokens.accept("<")) {
        scope.families[name] = tokens.integer();
        tokens.expect(">");
      } else {
        scope.registers[name] = std::nullopt;
      }
    } while (tokens.accept(","));
  } else if (word == ".local" || word == ".param") {
    const Declaration variable = read_declaration(tokens);
    scope.variables[variable.name] = {Space::kLocal, constant(place(variable, code_.local_bytes))};
  } else if (word == ".shared") {
    const Declaration variable = read_declaration(tokens);
    scope.variables[variable.name] = shared(variable);
  } else {
    unsupported("the directive");
  }
  tokens.expect(";");
}

void Decoder::instruction(std::string_view mnemonic, Tokens& tokens) {
  Statement statement = split(mnemonic);
  if (statement.name != "vote") statement.take("uni");
  if (statement.name == "bra") {
    branch(tokens.next());
  } else if (statement.name == "brx" && statement.take("idx")) {
    const Slot index = operand(tokens, {}).slots[0];
    tokens.expect(",");
    const std::vector<std::string_view>& table = branch_tables_.at(tokens.next());
    emit(pick, {index}).tag = table.size();
    for (const std::string_view label : table) branch(label);
  } else if (statement.name == "call") {
    call(tokens);
  } else if (statement.name == "ret") {
    leave();
  } else if (statement.name == "exit") {
    emit(end);
  } else if (statement.name == "trap") {
    emit(trap);
  } else {
    const Type type = statement.types.empty() ? Type{} : statement.types.back();
    while (tokens.peek() != ";") {
      if (!statement.operands.empty()) tokens.expect(",");
      statement.operands.push_back(operand(tokens, type));
    }
    const auto families = {decode_memory, decode_collective, decode_conversion, decode_comparison,
                           decode_bits,   decode_floating,   decode_integer};
    if (std::ranges::none_of(families, [&](auto family) { return family(*this, statement); })) {
      unsupported("the instruction");
    }
  }
  if (!statement.modifiers.empty()) unsupported("." + std::string(statement.modifiers[0]));
  tokens.expect(";");
}

void Decoder::call(Tokens& tokens) {
  const std::vector<std::string_view> results = read_names(tokens);
  const auto found = kernel_.module->functions.find(tokens.next());
  if (found == kernel_.module->functions.end()) unsupported("indirect calls");
  const Function& function = found->second;
  tokens.accept(",");
  const std::vector<std::string_view> arguments = read_names(tokens);
  if (function.name == "__assertfail") {
    emit(trap);
    return;
  }

  Callee& callee = callees_[function.name];
  if (callee.function == nullptr) {
    callee.function = &function;
    callee.return_address = code_.return_addresses.emplace_back(new_slot());
    for (const Declaration& parameter : function.parameters) {
      callee.parameters.push_back(place(parameter, code_.local_bytes));
    }
    for (const Declaration& result : function.results) {
      callee.results.push_back(place(result, code_.local_bytes));
    }
  }
  const auto address = [&](std::string_view name) {
    const Operand variable = named(name);
    if (variable.space != Space::kLocal) unsupported("arguments in registers");
    return variable.slots[0];
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    emit(copy_local, {constant(callee.parameters.at(i)), address(arguments[i])}).offset =
        static_cast<int32_t>(function.parameters[i].bytes);
  }
  callee.calls.push_back(code_.instructions.size());
  emit(enter, {callee.return_address});
  for (size_t i = 0; i < results.size(); ++i) {
    emit(copy_local, {address(results[i]), constant(callee.results.at(i))}).offset =
        static_cast<int32_t>(function.results[i].bytes);
  }
}

void Decoder::branch(std::string_view label) {
  scopes_.back().jumps.push_back({code_.instructions.size(), label});
  emit(jump);
}

void Decoder::leave() {
  if (in_kernel()) {
    emit(end);
  } else {
    emit(go_back, {current_->return_address});
  }
}

void Decoder::aim(size_t jump, size_t target) {
  code_.instructions[jump].offset = static_cast<int32_t>(target - jump);
}

Instruction& Decoder::emit(Handler handler, std::initializer_list<Slot> slots) {
  if (handler == nullptr) unsupported("this form of the instruction");
  code_.statements.push_back(statement_);
  Instruction& added = code_.instructions.emplace_back();
  added.handler = handler;
  std::ranges::copy(slots, added.slots.begin());
  return added;
}

Instruction& Decoder::emit(Handler handler, const Statement& statement) {
  Instruction& added = emit(handler);
  for (size_t i = 0; i < statement.operands.size(); ++i) added.slots.at(i) = statement.slot(i);
  return added;
}

Slot Decoder::compute(Handler handler, std::initializer_list<Slot> arguments) {
  const Slot result = temporary();
  std::ranges::copy(arguments, emit(handler, {result}).slots.begin() + 1);
  return result;
}

}  // namespace opchain::simulator
