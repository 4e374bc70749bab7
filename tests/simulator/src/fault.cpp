#include "fault.h"

#include <cstdarg>
#include <cstdio>

namespace sim {

void fail(const char* format, ...) {
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  throw Fault(message);
}

}  // namespace sim
