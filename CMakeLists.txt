cmake_minimum_required(VERSION 3.19...3.31)

# A folder that was configured before has Zig as its compiler already.
if((WIN32 OR CMAKE_SYSTEM_NAME STREQUAL "Windows")
   AND (ZIG OR "${CMAKE_CXX_COMPILER}$ENV{CXX}" STREQUAL ""))
  include(cmake/zig.cmake)
endif()
project(twogate LANGUAGES CXX)

# MSVC has no vector extensions, and GCC does not align the stack for AVX on Windows.
if(WIN32 AND NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR
    "On Windows, twogate needs Clang, but the compiler is ${CMAKE_CXX_COMPILER_ID}. Unset CXX, and "
    "the build uses the Clang that pip fetches for it. Or add \"C++ Clang tools "
    "for Windows\" in the Visual Studio Installer, and set CXX to clang-cl.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)  # Python does not bring MSVCP140.dll

option(TWOGATE_EMULATE_AVX512 "Build the AVX-512 kernels from AVX2 instructions, to test them" OFF)
option(TWOGATE_KERNEL_CHECK "Build a program that checks the kernels, in place of the module" OFF)

# Options as GCC spells them, which clang-cl takes only behind a prefix.
function(add_options target)
  if(MSVC)
    list(TRANSFORM ARGN PREPEND /clang:)
  endif()
  target_compile_options(${target} PRIVATE ${ARGN})
endfunction()

add_library(core STATIC
  csrc/runtime/dispatch.cpp csrc/runtime/interrupt.cpp csrc/runtime/memory.cpp
  csrc/runtime/packed_matrix.cpp csrc/runtime/schedule.cpp csrc/runtime/threads.cpp)
target_include_directories(core PUBLIC csrc)
add_options(core -Wall -Wextra)
if(NOT WIN32)
  find_package(Threads REQUIRED)
  target_link_libraries(core PUBLIC Threads::Threads)
endif()

# Each source is compiled once per instruction set. It is vectorised by hand, so the compiler must
# not turn its short scalar loops into vector loops or library calls.
function(add_build target source vector_bytes)
  add_library(${target} OBJECT ${source})
  target_include_directories(${target} PRIVATE csrc)
  target_compile_definitions(${target} PRIVATE KERNELS=${target} VECTOR_BYTES=${vector_bytes})
  add_options(${target}
    -Wall -Wextra -Wno-psabi -ffp-contract=fast -fno-tree-vectorize -fno-builtin ${ARGN})
  target_compile_options(${target} PRIVATE
    "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-loop-distribute-patterns;-fno-tree-ter>")
  target_sources(core PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

function(add_kernels name)
  add_build(${name}_kernels csrc/kernel/kernels.cpp ${ARGN})
endfunction()

function(add_narrow name)
  add_build(${name}_narrow csrc/narrow/kernels.cpp ${ARGN})
  target_compile_definitions(${name}_narrow PRIVATE NAME="${name}")
endfunction()

add_kernels(baseline 16)
add_narrow(baseline 16)
add_narrow(emulated_vnni 64 -DVNNI -DEMULATED -O1)
add_narrow(emulated_bf16 64 -DBF16 -DEMULATED -O1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  target_compile_definitions(core PRIVATE WITH_AVX)
  set(avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)
  add_kernels(avx2 32 ${avx2})
  add_narrow(avx2 32 ${avx2} -mf16c)
  add_narrow(avx_vnni 32 ${avx2} -mavxvnni -DVNNI)
  if(TWOGATE_EMULATE_AVX512)
    target_compile_definitions(core PRIVATE EMULATE_AVX512)
    add_kernels(avx512 64 ${avx2})
  else()
    add_kernels(avx512 64 ${avx512})
    add_narrow(avx512 64 ${avx512} -mavx512bw)
    add_narrow(avx512_vnni 64 ${avx512} -mavx512bw -mavx512vnni -DVNNI)
    add_narrow(avx512_bf16 64 ${avx512} -mavx512bw -mavx512bf16 -DBF16)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "x86")
  target_compile_definitions(core PRIVATE WITH_NEON_DOT)
  add_narrow(neon_dot 16 -march=armv8.2-a+dotprod -DNEON_DOT)
endif()

if(TWOGATE_KERNEL_CHECK)
  add_executable(check_kernels tests/csrc/check_kernels.cpp)
  add_options(check_kernels -Wall -Wextra)
  target_link_libraries(check_kernels PRIVATE core)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)
if(MINGW)
  add_compile_definitions(MS_WIN64=)  # Python 3.11's headers define it for MSVC alone
endif()
nanobind_add_module(_native NOMINSIZE
  csrc/python/compiled.cpp csrc/python/layer.cpp csrc/python/matrix.cpp csrc/python/module.cpp
  csrc/python/stepper.cpp csrc/python/steps.cpp)
target_link_libraries(_native PRIVATE core Python::NumPy)
install(TARGETS _native LIBRARY DESTINATION twogate)
