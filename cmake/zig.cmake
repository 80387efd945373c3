# Chooses the Clang of PyPI's ziglang, which brings its own Windows headers and C++ library. It
# builds for Windows from any system, and what it builds needs no DLL of its own.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -X utf8 -c "import ziglang; print(ziglang.__path__[0])"
  OUTPUT_VARIABLE zig_folder OUTPUT_STRIP_TRAILING_WHITESPACE ENCODING UTF-8 ERROR_QUIET)
file(TO_CMAKE_PATH "${zig_folder}" zig_folder)
find_program(ZIG zig HINTS "${zig_folder}")
if(NOT ZIG)
  message(FATAL_ERROR "twogate needs Clang. Run `pip install ziglang`, or set CXX to clang-cl.")
endif()

# Without a target, Zig would use all the instructions of the processor that it runs on.
set(CMAKE_CXX_COMPILER "${ZIG}" c++ -target x86_64-windows-gnu)
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
set(CMAKE_CXX_ARCHIVE_CREATE "\"${ZIG}\" ar qcs <TARGET> <OBJECTS>")
set(CMAKE_CXX_ARCHIVE_FINISH "")
add_compile_options("$<$<CONFIG:Release>:-g0>")  # Zig would write debug information even then
