#include <cstdio>

const char* run_general();
const char* run_fp4();

int main() {
  std::printf("general: %s\n", run_general());
#ifdef HAVE_FP4
  std::printf("fp4: %s\n", run_fp4());
#else
  std::puts("fp4: not built");
#endif
}
