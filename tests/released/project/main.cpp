#include <archflags/dispatch.h>

#include <iostream>

#if !defined(HAVE_PLAIN) || !defined(HAVE_FP4) || defined(HAVE_HOPPER)
#error "DEFINE must define the macro of each built declaration, and no other"
#endif

int main() {
  const archflags::Span<archflags::Row> rows = archflags::table();
  for (const archflags::Row& row : rows) {
    std::cout << row.op << ':' << row.variant << " [" << row.images << "] " << row.built()
              << row.loads_on(121) << (row.probe() != nullptr) << (row.left_out != nullptr) << '\n';
  }
  const archflags::Selection<int> chosen = archflags::select<int>("op", 121);
  const auto refused = archflags::select<int>("op", 121, "fp4", [](const int&) { return "no"; });
  std::cout << rows.size() << ' ' << *chosen.entry << ' ' << chosen.row->variant << ' '
            << bool(refused) << "\n\n"
            << archflags::table_json(121) << "\n\n"
            << archflags::select<int>("op", 90).error;
}
