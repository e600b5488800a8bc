cmake_minimum_required(VERSION 3.18)
project(xct LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
  message(FATAL_ERROR "xct's kernels use GCC and Clang vector types. On Windows, install it under WSL.")
endif()

set(CMAKE_CXX_STANDARD 17)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)
# GCC's OpenMP runtime is the one torch loads, so both share one thread pool. Clang's would be a second.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  find_package(OpenMP)
endif()

set(INSTRUCTION_SETS base)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND INSTRUCTION_SETS avx2 avx512)
endif()
set(FLAGS_avx2 -mavx2 -mfma)
set(FLAGS_avx512 ${FLAGS_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)

# One module per instruction set, chosen at run time by xct.ops.kernels. Separate modules keep the linker from
# handing an AVX-512 copy of an inline function to a caller on an older processor. They sit outside the packages, so
# that Python finds them in a checkout too, where the source tree hides the installed package.
function(add_kernels package source)
  foreach(isa IN LISTS INSTRUCTION_SETS)
    set(target _${package}_${isa})
    nanobind_add_module(${target} NOMINSIZE ${source})
    target_include_directories(${target} PRIVATE xct/ops/csrc)
    target_compile_definitions(${target} PRIVATE XCT_MODULE=${target})
    target_compile_options(${target} PRIVATE -O3 -fno-math-errno -ffp-contract=fast ${FLAGS_${isa}})
    target_link_libraries(${target} PRIVATE Threads::Threads $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
    install(TARGETS ${target} LIBRARY DESTINATION .)
  endforeach()
endfunction()

add_kernels(xct xct/ops/csrc/module.cpp)
add_kernels(xct_r2_gaussian plugins/r2-gaussian/xct_r2_gaussian/csrc/module.cpp)
