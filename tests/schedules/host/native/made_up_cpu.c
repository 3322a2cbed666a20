/* The runtime's questions, put to an x86 CPU that has every bit set but for what is given here. */
#if defined(__x86_64__)
#include <cpuid.h>
#include <string.h>

#include "runtime.h"

static uint32_t last_leaf, avx10_version, xcr0;

static void answer(uint32_t leaf, uint32_t *words) {
  if (leaf > last_leaf && leaf < 0x80000000) return;
  for (int i = 0; i < 4; i++) words[i] = leaf == 0x24 ? avx10_version : UINT32_MAX;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-suspicious-include) */
#define __get_cpuid_count(leaf, subleaf, eax, ...) answer(leaf, eax)
#define __asm__(...) low = xcr0, (void)high
#include "cpu.c"
/* NOLINTEND(bugprone-reserved-identifier,bugprone-suspicious-include) */

EXPORTED uint64_t lacking_on(uint32_t leaf, uint32_t version, uint32_t states) {
  last_leaf = leaf;
  avx10_version = version;
  xcr0 = states;
  return topi_cpu_lacking();
}
#endif
