# archflags_add_kernel(<target> OP <op> VARIANT <name> SOURCES <file>... [<keyword>...])
#
# As archflags_target_sources, and also a row of <target>'s dispatch table. Rows are preferred in
# the order of declaration.
function(archflags_add_kernel target)
  _archflags_parse_declaration(1 REQUIRED "OP;VARIANT" "SOURCES;DEFINE;DEFINE_ABSENT;ALLOW_STUBS")
  _archflags_check_arguments(archflags_add_kernel OP VARIANT SOURCES)
  _archflags_declare("${target}")
endfunction()
