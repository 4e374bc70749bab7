#include "tokens.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "fault.h"

namespace sim {
namespace {

// An opcode with all its modifiers is one word, and so is `%tid.x`.
size_t word_length(std::string_view text) {
  size_t i = 0;
  while (i < text.size()) {
    if (std::isalnum(text[i]) || std::string_view("_$%.").find(text[i]) != text.npos) {
      i += 1;
    } else if (text.substr(i, 2) == "::") {
      i += 2;
    } else {
      break;
    }
  }
  return i;
}

}  // namespace

Tokens::Tokens(std::string_view text) {
  for (int line = 1; !text.empty();) {
    std::string_view token = text.substr(0, std::max<size_t>(word_length(text), 1));
    if (text.starts_with("//") || token == ".loc" || token == ".file") {
      token = text.substr(0, text.find('\n'));
    } else if (!std::isspace(token[0])) {
      tokens_.push_back({token, line});
    }
    line += token == "\n";
    text.remove_prefix(token.size());
  }
}

std::string_view Tokens::peek(size_t ahead) const {
  require(next_ + ahead < tokens_.size(), "the PTX ends too soon");
  return tokens_[next_ + ahead].text;
}

std::string_view Tokens::next() {
  const std::string_view text = peek();
  ++next_;
  return text;
}

bool Tokens::take(std::string_view text) {
  const bool found = peek() == text;
  next_ += found;
  return found;
}

void Tokens::need(std::string_view text) {
  if (take(text)) return;
  fail("expected `%s`, not `%s`", std::string(text).c_str(), std::string(peek()).c_str());
}

void Tokens::skip_past(std::string_view text) {
  while (next() != text) {
  }
}

int Tokens::integer() {
  require(std::isdigit(peek()[0]), "expected a number");
  return std::stoi(std::string(next()), nullptr, 0);
}

}  // namespace sim
