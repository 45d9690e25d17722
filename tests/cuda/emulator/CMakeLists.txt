# Builds csrc/cuda with the host compiler, as a module `emulator` in a folder for each variant.
cmake_minimum_required(VERSION 3.24)
project(emulator LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(CUDAToolkit REQUIRED)

cmake_path(SET csrc NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../../csrc)
include_directories(${CMAKE_CURRENT_SOURCE_DIR})  # First, so that its stand-ins win.
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})
# nvcc fuses multiplications and additions too.
add_compile_options(-O2 -march=native -ffp-contract=fast -fno-strict-aliasing -Wall -Wextra
                    -Wno-unknown-pragmas)

add_library(common OBJECT machine.cpp instructions.cpp module.cpp ${csrc}/bindings.cpp)
target_include_directories(common PRIVATE ${csrc})
target_link_libraries(common PRIVATE pybind11::module)
set_source_files_properties(instructions.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(machine.cpp PROPERTIES COMPILE_OPTIONS
                            $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-fcf-protection=none>)

function(add_emulator name architecture root)
  file(GLOB kernels CONFIGURE_DEPENDS ${root}/cuda/*.cu)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  add_library(${name} MODULE ${kernels} cuda_runtime.cpp $<TARGET_OBJECTS:common>)
  set_target_properties(${name} PROPERTIES PREFIX "" OUTPUT_NAME emulator
                                           LIBRARY_OUTPUT_DIRECTORY ${name})
  target_include_directories(${name} PRIVATE ${root})
  target_compile_definitions(${name} PRIVATE EMULATED_ARCHITECTURE=${architecture})
  target_compile_options(${name} PRIVATE -fsanitize=alignment ${ARGN})
  target_link_options(${name} PRIVATE ${ARGN})
endfunction()

set(asan -fsanitize=address -O1 -g1)
add_emulator(sm_75 75 ${csrc})
add_emulator(sm_80 80 ${csrc})
add_emulator(sm_80_asan 80 ${csrc} ${asan})
if(FAULTY_CSRC)
  add_emulator(faulty 80 ${FAULTY_CSRC} ${asan})
endif()
