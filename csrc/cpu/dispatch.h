// Chooses an instruction set at run time.
#pragma once

#include <string>
#include <vector>

#include "cpu/int8_kernels.h"
#include "cpu/kernels.h"

namespace lit_bert::cpu {

// Returns the instruction sets that were compiled, best first.
std::vector<std::string> built_instruction_sets();
// Returns those of them that this processor supports.
std::vector<std::string> instruction_sets();
std::string instruction_set();
void use_instruction_set(const std::string& name);
const Kernels& kernels();
const Int8Kernels& int8_kernels();

bool is_amd();

}  // namespace lit_bert::cpu
