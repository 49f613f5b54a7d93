// Stands in for the loops of an instruction set that a checking build will not run.
#include "../../include/loops.h"

const sppool::Loops* sppool::SPPOOL_FIND(const char*, bool, char, int, Variant) { return nullptr; }
