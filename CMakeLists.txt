cmake_minimum_required(VERSION 3.24)
project(lit_bert LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(CheckSourceCompiles)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP COMPONENTS CXX)

include_directories(csrc)
set(warnings -Wall -Wextra -Wshadow)

# setup.py sets the compiler and CMAKE_CUDA_ARCHITECTURES if it finds nvcc.
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)  # The module then imports without a driver or toolkit.
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
  add_library(cuda_kernels STATIC ${cuda_sources})
  list(TRANSFORM warnings PREPEND -Xcompiler= OUTPUT_VARIABLE host_warnings)
  target_compile_options(cuda_kernels PRIVATE ${host_warnings} --threads=0)
endif()

add_compile_options(${warnings} -ffp-contract=fast -fno-math-errno)
if(OpenMP_CXX_FOUND)
  link_libraries(OpenMP::OpenMP_CXX)
else()
  message(WARNING "No OpenMP was found, so the kernels will run on one thread.")
endif()

pybind11_add_module(_C NO_EXTRAS csrc/module.cpp csrc/bindings.cpp csrc/cpu/dispatch.cpp)
if(TARGET cuda_kernels)
  target_compile_definitions(_C PRIVATE LIT_CUDA)
  target_link_libraries(_C PRIVATE cuda_kernels)
  # Hide our copy of the CUDA runtime, because torch loads its own, perhaps of another version.
  target_link_options(_C PRIVATE LINKER:--exclude-libs,ALL)
endif()

# Only these objects get wider instructions, and dispatch.cpp picks among them at run time.
function(add_kernels name source)
  add_library(${name} OBJECT csrc/cpu/${source})
  target_compile_definitions(${name} PRIVATE LIT_ISA=${name} LIT_KERNELS=${name}_kernels)
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(_C PRIVATE ${name})
endfunction()

# A set that is missing from one of these lists borrows those kernels from a smaller set.
set(float_sets portable avx2 avx512 avx512_bf16)
set(int8_sets portable avx2 avx_vnni avx512_vnni)

function(add_instruction_set name)
  if(name IN_LIST float_sets)
    add_kernels(${name} kernels.cpp ${ARGN})
  endif()
  if(name IN_LIST int8_sets)
    add_kernels(int8_${name} int8_kernels.cpp ${ARGN} -ffp-contract=off)
  endif()
endfunction()

# Adds the set if the compiler has a flag and a run-time test for each feature after `instruction`,
# and the assembler knows that instruction.
function(add_x86_instruction_set name instruction)
  list(TRANSFORM ARGN PREPEND -m OUTPUT_VARIABLE flags)
  list(JOIN flags " " CMAKE_REQUIRED_FLAGS)
  list(TRANSFORM ARGN REPLACE ".+" [[__builtin_cpu_supports("\0")]] OUTPUT_VARIABLE tests)
  list(JOIN tests " && " supported)
  check_source_compiles(CXX "int main() { if (${supported}) asm(\"${instruction}\"); }" has_${name})
  if(has_${name})
    add_instruction_set(${name} ${flags})
    string(TOUPPER LIT_${name} is_built)
    target_compile_definitions(_C PRIVATE ${is_built})
  else()
    message(STATUS "Leaving out the ${name} kernels, which this compiler cannot build")
  endif()
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(avx2 avx2 fma)
  set(avx512 ${avx2} avx512f avx512bw avx512dq avx512vl)
  add_x86_instruction_set(avx2 "vpaddd %ymm0, %ymm0, %ymm0" ${avx2})
  add_x86_instruction_set(avx_vnni "{vex} vpdpbusd %ymm0, %ymm0, %ymm0" ${avx2} avxvnni)
  add_x86_instruction_set(avx512 "vpaddw %zmm0, %zmm0, %zmm0" ${avx512})
  add_x86_instruction_set(avx512_vnni "vpdpbusd %zmm0, %zmm0, %zmm0" ${avx512} avx512vnni)
  add_x86_instruction_set(avx512_bf16 "vdpbf16ps %zmm0, %zmm0, %zmm0" ${avx512} avx512bf16)
  target_compile_definitions(_C PRIVATE LIT_X86)
endif()
