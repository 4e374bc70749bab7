# For a project that adds this repository as a subdirectory.

message(STATUS "archflags: the helper alone. For the NVFP4 library, set ARCHFLAGS_BUILD_NVFP4 to ON.")
