# archflags_target_sources(<target> SOURCES <file>...
#                          [REQUIRES <feature>...] [ARCHS <target>... [NEAREST]]
#                          [GPUS <word>...] [PREFER <word>...] [MIN_CUDA <version>]
#                          [DEFINE <macro>...] [DEFINE_ABSENT <macro>...]
#                          [ALLOW_STUBS <kernel>...] [REQUIRED])
#
# Adds sources to <target>, compiled for the entries of the arch list that suit them. If they are
# built, every source of <target> sees the macros of DEFINE. If no entry suits them they are left
# out and it sees those of DEFINE_ABSENT, or with REQUIRED the configuration fails.
function(archflags_target_sources target)
  _archflags_parse_declaration(1 REQUIRED "" "SOURCES;DEFINE;DEFINE_ABSENT;ALLOW_STUBS")
  _archflags_check_arguments(archflags_target_sources SOURCES)
  _archflags_declare("${target}")
endfunction()
