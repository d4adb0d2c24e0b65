// Turns the text of a kernel into Code. The Decoder deals with names and the flow of control, and
// hands every other statement to the family of instructions that knows it.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "code.h"
#include "module.h"
#include "tokens.h"

namespace opchain::simulator {

struct Operand {
  // One, but for a vector `{a, b}` or a pair `a|b`.
  std::vector<Slot> slots;
  // Of an address `[base + offset]`.
  int32_t offset = 0;
  // Where it is the name of a variable.
  std::optional<Space> space;
};

// An instruction of PTX. It is refused unless its family takes all of its modifiers.
struct Statement {
  bool take(std::string_view modifier);
  // The first of `choices` that it has, or empty.
  std::string_view take_any(std::initializer_list<std::string_view> choices);

  [[nodiscard]] Type type() const { return types.at(0); }
  [[nodiscard]] Slot slot(size_t operand) const { return operands.at(operand).slots.at(0); }
  // The second of a pair, or kDiscard.
  [[nodiscard]] Slot second_result() const;

  std::string_view name;
  std::vector<std::string_view> modifiers;
  std::vector<Type> types;
  std::vector<Operand> operands;
};

class Decoder {
 public:
  explicit Decoder(const Kernel& kernel) : kernel_(kernel) {}

  Code decode() &&;

  // Refuses the statement if `handler` is null. The reference lasts until the next call.
  Instruction& emit(Handler handler, std::initializer_list<Slot> slots = {});
  // The same, with the statement's operands as they stand.
  Instruction& emit(Handler handler, const Statement& statement);
  // Emits an instruction whose result is a new temporary.
  Slot compute(Handler handler, std::initializer_list<Slot> arguments);

  Slot constant(uint64_t bits);
  // Lasts until the end of the statement.
  Slot temporary();
  uint32_t new_access() { return code_.accesses++; }
  [[nodiscard]] bool in_kernel() const { return current_ == nullptr; }

 private:
  struct Variable {
    Space space;
    // The slot that holds its address.
    Slot address;
  };
  struct Jump {
    size_t instruction;
    std::string_view label;
  };
  struct Scope {
    // Registers have no slot until they are used.
    std::unordered_map<std::string_view, std::optional<Slot>> registers;
    // `%r<9>` declares a family of 9.
    std::unordered_map<std::string_view, uint64_t> families;
    std::unordered_map<std::string_view, Variable> variables;
    std::unordered_map<std::string_view, size_t> labels;
    std::vector<Jump> jumps;
  };
  struct Callee {
    const Function* function = nullptr;
    Slot return_address = 0;
    // Offsets in local memory.
    std::vector<uint32_t> parameters;
    std::vector<uint32_t> results;
    std::vector<size_t> calls;
    std::optional<size_t> start;
  };

  void decode_body(const Function& function, Scope parameters);
  void decode_callee(Callee& callee);
  void close_scope();
  void directive(Tokens& tokens);
  void instruction(std::string_view mnemonic, Tokens& tokens);
  void call(Tokens& tokens);
  void branch(std::string_view label);
  void leave();
  Operand operand(Tokens& tokens, Type type);
  Operand named(std::string_view name);
  std::optional<Slot> special(std::string_view name);
  Variable shared(const Declaration& variable);
  Slot new_slot(uint64_t initial = kPoison);
  void aim(size_t jump, size_t target);

  const Kernel& kernel_;
  Code code_;
  std::string_view statement_;
  std::vector<Scope> scopes_;
  std::unordered_map<std::string_view, std::vector<std::string_view>> branch_tables_;
  std::map<std::string_view, Callee> callees_;
  Callee* current_ = nullptr;
  std::unordered_map<std::string_view, Variable> module_shared_;
  Slot dynamic_shared_ = 0;
  std::unordered_map<uint64_t, Slot> constants_;
  std::vector<Slot> temporaries_;
  size_t temporaries_used_ = 0;
};

// The families. Each returns whether the statement is one of its own.
bool decode_memory(Decoder& decoder, Statement& statement);
bool decode_collective(Decoder& decoder, Statement& statement);
bool decode_conversion(Decoder& decoder, Statement& statement);
bool decode_comparison(Decoder& decoder, Statement& statement);
bool decode_bits(Decoder& decoder, Statement& statement);
bool decode_floating(Decoder& decoder, Statement& statement);
bool decode_integer(Decoder& decoder, Statement& statement);

}  // namespace opchain::simulator
