// The answer of nvfp4_which. It comes from the same choice as a call's.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/select.h"

namespace nvfp4::api {

struct Question {
  const char* op;
  const void* args;
  int gpu;
  const char* forced;
};

struct Verdict {
  const char* variant;
  std::string reason;  // empty for the variant that takes the call
};

using Verdicts = std::vector<Verdict>;

// Each is empty for an op that is not its own.
std::optional<Verdicts> which_matmul(const Question& question);
std::optional<Verdicts> which_converter(const Question& question);

// With `handed_on`, another op takes the call, and so no variant that merely could.
template <class Entry, class Judge>
Verdicts verdicts(const Question& question, const Judge& judge, bool handed_on = false) {
  const auto chosen = choose<Entry>(question.op, question.gpu, question.forced, judge);
  const auto reason = [&](const archflags::Row& row) -> std::string {
    if (&row == chosen.row && !handed_on) return "";
    if (!row.built()) return std::string("not built: ") + row.left_out;
    if (!row.loads_on(question.gpu)) return std::string("cannot run here: built for ") + row.images;
    const auto alone = archflags::select<Entry>(question.op, question.gpu, row.variant);
    if (!alone) return "disabled by ARCHFLAGS_DISABLE";
    const Opinion opinion = judge(*alone.entry);
    if (opinion.rejects)
      return std::string("does not take this shape or input: ") + opinion.rejects;
    if (question.forced && *question.forced)
      return std::string("the call names ") + question.forced;
    if (opinion.defers) return std::string("prefers not to: ") + opinion.defers;
    return std::string(chosen.row->variant) + " comes first";
  };
  Verdicts all;
  for (const archflags::Row& row : archflags::table()) {
    if (std::string_view(question.op) == row.op) all.push_back({row.variant, reason(row)});
  }
  return all;
}

}  // namespace nvfp4::api
