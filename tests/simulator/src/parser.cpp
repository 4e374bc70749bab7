#include "parser.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <unordered_map>

#include "fault.h"
#include "tokens.h"

namespace sim {
namespace {

uint32_t round_up(uint32_t value, uint32_t step) { return (value + step - 1) / step * step; }

struct Variable {
  std::string_view name;
  uint32_t alignment = 1, bytes = 0;  // 0 bytes is dynamic shared memory
};

struct Name {
  Slot slot;
  bool predicate = false;
};

// What one pair of braces declares.
struct Scope {
  std::unordered_map<std::string_view, Name> names;
  std::map<std::string_view, std::string_view> ranges;  // the type of `%r<9>`
  std::map<std::string_view, int> labels;
  std::vector<std::pair<int, std::string_view>> branches;
};

class Parser {
 public:
  explicit Parser(std::string_view module) : in_(module) {}
  int line() const { return in_.line(); }

  Kernel kernel(std::string_view name) {
    scopes_.emplace_back().names["_"] = {kSink};
    for (int depth = 0; in_.peek() != ".entry" || in_.peek(1) != name;) {
      const std::string_view word = in_.next();
      depth += (word == "{") - (word == "}");
      if (word == ".shared" && depth == 0) declare_shared();
    }
    in_.skip_past("(");
    while (!in_.take(")")) parameter();
    while (in_.peek() != "{") tuning();
    do {
      item();
    } while (scopes_.size() > 1);
    require(scopes_[0].branches.empty(), "a branch has no label");
    place_dynamic_shared();
    return std::move(kernel_);
  }

 private:
  Variable variable() {
    Variable result;
    bool pointer = false;
    while (in_.peek()[0] == '.') {
      const std::string_view word = in_.next();
      if (word == ".align") {
        const int alignment = in_.integer();
        if (!pointer) result.alignment = alignment;  // else it is that of what is pointed to
      } else if (word == ".ptr" || word == ".global") {
        pointer = true;
      } else {
        require(word.size() > 2 && std::isdigit(word[2]), "unknown type of variable");
        result.bytes = std::stoi(std::string(word.substr(2))) / 8;
        result.alignment = std::max(result.alignment, result.bytes);
      }
    }
    result.name = in_.next();
    if (in_.take("[")) {
      result.bytes *= in_.peek() == "]" ? 0 : in_.integer();
      in_.need("]");
    }
    return result;
  }

  void parameter() {
    in_.need(".param");
    const Variable parameter = variable();
    const uint32_t offset = round_up(kernel_.parameter_bytes, parameter.alignment);
    kernel_.parameters.push_back({offset, parameter.bytes});
    kernel_.parameter_bytes = offset + parameter.bytes;
    scopes_[0].names[parameter.name] = {constant(offset)};
    in_.take(",");
  }

  void tuning() {
    std::array<uint32_t, 3>& values = kernel_.tuning[std::string(in_.next())] = {1, 1, 1};
    for (int i = 0; i < 3 && std::isdigit(in_.peek()[0]); ++i) {
      values[i] = in_.integer();
      in_.take(",");
    }
  }

  // A variable takes room only in a kernel that uses it.
  void declare_shared() {
    const Variable shared = variable();
    unused_shared_[shared.name] = shared;
  }

  Name place_shared(const Variable& shared) {
    const Slot slot = kernel_.registers++;
    if (shared.bytes == 0) {
      dynamic_shared_.emplace_back(slot, shared.alignment);
    } else {
      uint32_t& end = kernel_.dynamic_shared_offset;
      kernel_.shared_offsets[slot] = end = round_up(end, shared.alignment);
      end += shared.bytes;
    }
    return {slot};
  }

  void place_dynamic_shared() {
    uint32_t& offset = kernel_.dynamic_shared_offset;
    for (const auto& [slot, alignment] : dynamic_shared_) offset = round_up(offset, alignment);
    for (const auto& [slot, alignment] : dynamic_shared_) kernel_.shared_offsets[slot] = offset;
  }

  Name new_register(std::string_view type) {
    const Name name = {kernel_.registers, type == ".pred"};
    kernel_.registers += type == ".b128" ? 2 : 1;
    return name;
  }

  void declare_registers(std::string_view type) {
    do {
      const std::string_view name = in_.next();
      if (in_.take("<")) {
        scopes_.back().ranges[name] = type;
        in_.skip_past(">");
      } else {
        scopes_.back().names[name] = new_register(type);
      }
    } while (in_.take(","));
  }

  void close_scope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& [index, label] : scope.branches) {
      if (scope.labels.contains(label)) {
        kernel_.statements[index].target = scope.labels.at(label);
      } else {
        scopes_.back().branches.emplace_back(index, label);
      }
    }
  }

  void item() {
    if (in_.take(";")) return;
    if (in_.take("{")) {
      scopes_.emplace_back();
    } else if (in_.take("}")) {
      close_scope();
    } else if (in_.take(".pragma")) {
      in_.skip_past(";");
    } else if (in_.take(".shared")) {
      declare_shared();
    } else if (in_.take(".reg")) {
      declare_registers(in_.next());
    } else if (in_.peek().starts_with(".reg.")) {
      declare_registers(in_.next().substr(4));
    } else if (in_.peek()[0] == '.') {
      fail("the directive %s is not modelled", std::string(in_.peek()).c_str());
    } else if (in_.peek(1) == ":") {
      scopes_.back().labels[in_.next()] = kernel_.statements.size();
      in_.need(":");
    } else {
      statement();
    }
  }

  void statement() {
    Statement result;
    result.line = in_.line();
    if (in_.take("@")) result.guard = operand();
    result.opcode = in_.next();
    if (result.opcode == "bra" || result.opcode.starts_with("bra.")) {
      scopes_.back().branches.emplace_back(kernel_.statements.size(), in_.next());
    } else if (in_.peek() != ";") {
      do {
        result.operands.push_back(operand());
      } while (in_.take(","));
    }
    in_.need(";");
    kernel_.statements.push_back(std::move(result));
  }

  Operand operand() {
    Operand result;
    result.negated = in_.take("!");
    int depth = 0;
    do {
      while (in_.take("[") || in_.take("{")) ++depth;
      const Name name = value();
      if (result.slots.empty()) result.predicate = name.predicate;
      result.slots.push_back(name.slot);
      if (in_.take("+")) result.offset = literal();
      while (depth > 0 && (in_.take("]") || in_.take("}"))) --depth;
    } while (in_.take(depth > 0 ? "," : "|"));
    require(depth == 0, "a bracket is not closed");
    return result;
  }

  uint64_t literal() {
    if (in_.take("-")) return -literal();
    const std::string text(in_.next());
    require(std::isdigit(text[0]), "expected a number");
    if (text.starts_with("0f") || text.starts_with("0F")) return std::stoull(&text[2], nullptr, 16);
    if (text.find('.') != text.npos) return std::bit_cast<uint32_t>(std::stof(text));
    size_t used;
    const uint64_t value = std::stoull(text, &used, 0);
    require(used + text.ends_with('U') == text.size(), "this kind of number is not modelled");
    return value;
  }

  Slot constant(uint64_t value) {
    const auto [place, added] = constants_.try_emplace(value, ~Slot(kernel_.constants.size()));
    if (added) kernel_.constants.push_back(value);
    return place->second;
  }

  Name value() {
    if (in_.peek() == "-" || std::isdigit(in_.peek()[0])) return {constant(literal())};
    const std::string_view word = in_.next();
    const std::string_view stem = word.substr(0, word.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->names.find(word); found != scope->names.end()) {
        return found->second;
      }
      if (scope->ranges.contains(stem)) {
        return scope->names[word] = new_register(scope->ranges[stem]);
      }
    }
    if (unused_shared_.contains(word)) {
      return scopes_[0].names[word] = place_shared(unused_shared_[word]);
    }
    if (word[0] != '%') {
      fail("`%s` is no register, parameter or shared variable", std::string(word).c_str());
    }
    return scopes_[0].names[word] = {kernel_.special_registers[std::string(word)] =
                                         kernel_.registers++};
  }

  Tokens in_;
  Kernel kernel_;
  std::vector<Scope> scopes_;
  std::map<uint64_t, Slot> constants_;
  std::map<std::string_view, Variable> unused_shared_;
  std::vector<std::pair<Slot, uint32_t>> dynamic_shared_;  // with its alignment
};

}  // namespace

std::vector<std::string> kernel_names(std::string_view module) {
  std::vector<std::string> names;
  for (size_t at = 0; (at = module.find(".entry", at)) != module.npos;) {
    const size_t end = module.find('(', at);
    Tokens in(module.substr(at, end - at));
    in.need(".entry");
    names.emplace_back(in.next());
    at = end;
  }
  return names;
}

Kernel parse(std::string_view module, std::string_view name) {
  Parser parser(module);
  try {
    return parser.kernel(name);
  } catch (const std::exception& error) {
    fail("line %d: %s", parser.line(), error.what());
  }
}

}  // namespace sim
