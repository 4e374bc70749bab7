// PTX text as words and punctuation, without its comments and line information.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace sim {

class Tokens {
 public:
  explicit Tokens(std::string_view text);

  int line() const {
    return tokens_.empty() ? 0 : tokens_[std::min(next_, tokens_.size() - 1)].line;
  }
  std::string_view peek(size_t ahead = 0) const;
  std::string_view next();
  bool take(std::string_view text);
  void need(std::string_view text);
  void skip_past(std::string_view text);
  int integer();

 private:
  struct Token {
    std::string_view text;
    int line;
  };

  std::vector<Token> tokens_;
  size_t next_ = 0;
};

}  // namespace sim
