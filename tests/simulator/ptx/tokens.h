// The words of PTX: tokens, types, literals and the declarations of variables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace opchain::simulator {

// Throws the std::runtime_error that says `what` is not supported.
[[noreturn]] void unsupported(std::string_view what);

// Splits text into words (which keep their dots), quoted strings and single marks.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : text_(text) { next(); }

  // Empty at the end.
  [[nodiscard]] std::string_view peek() const { return current_; }
  std::string_view next();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  uint64_t integer();

  void skip_line();
  // Passes over a `{ ... }`, and returns it whole.
  std::string_view block();
  // The text from the current token to the next semicolon.
  [[nodiscard]] std::string_view statement() const;

 private:
  bool skip_comment();

  std::string_view text_;
  size_t position_ = 0;
  std::string_view current_;
};

struct Type {
  enum class Kind : uint8_t { kBits, kUnsigned, kSigned, kFloat, kBrainFloat, kPredicate };

  // `name` is without its dot.
  static std::optional<Type> named(std::string_view name);

  [[nodiscard]] bool floating() const { return kind == Kind::kFloat || kind == Kind::kBrainFloat; }
  [[nodiscard]] bool half() const { return floating() && bits == 16; }
  [[nodiscard]] bool is_signed() const { return kind == Kind::kSigned; }
  [[nodiscard]] uint32_t bytes() const { return bits * lanes / 8; }

  Kind kind = Kind::kBits;
  // Of one lane.
  uint32_t bits = 0;
  uint32_t lanes = 1;
};

bool starts_literal(std::string_view token);
// The bits of a literal. One that is a floating-point number is converted to `type`'s precision.
uint64_t read_literal(Tokens& tokens, Type type);

struct Declaration {
  std::string_view name;
  Type type;
  uint32_t alignment = 1;
  // 0 for an array of no stated size.
  uint32_t bytes = 0;
};

// Reads what follows a variable's state space, up to its initialiser.
Declaration read_declaration(Tokens& tokens);

// Makes room for a variable in an area of `size` bytes, and returns its offset.
uint32_t place(const Declaration& variable, uint32_t& size);

}  // namespace opchain::simulator
