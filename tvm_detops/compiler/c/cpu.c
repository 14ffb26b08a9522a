/* Whether this CPU has CPU_FEATURES, which are spelled as in /proc/cpuinfo.
 *
 * The CPU itself is asked where it can be, since an emulator may show its host's /proc, and a sandbox none. */

#include <stdio.h>
#include <string.h>

#include "detops.h"

typedef struct {
  const char* name;
  int word, bit;
} feature;

#if defined(__x86_64__)
#include <cpuid.h>

enum { BASIC, EXTENDED, BASIC_AVX, LEAF7, LEAF7_AVX, LEAF7_AVX512, WORDS };

static const feature known[] = {
    {"pni", BASIC, 0}, {"ssse3", BASIC, 9}, {"cx16", BASIC, 13}, {"sse4_1", BASIC, 19}, {"sse4_2", BASIC, 20},
    {"movbe", BASIC, 22}, {"popcnt", BASIC, 23}, {"xsave", BASIC, 26}, {"lahf_lm", EXTENDED, 0}, {"abm", EXTENDED, 5},
    {"fma", BASIC_AVX, 12}, {"avx", BASIC_AVX, 28}, {"f16c", BASIC_AVX, 29}, {"bmi1", LEAF7, 3}, {"bmi2", LEAF7, 8},
    {"avx2", LEAF7_AVX, 5}, {"avx512f", LEAF7_AVX512, 16}, {"avx512dq", LEAF7_AVX512, 17},
    {"avx512cd", LEAF7_AVX512, 28}, {"avx512bw", LEAF7_AVX512, 30}, {"avx512vl", LEAF7_AVX512, 31}};

static unsigned long feature_word(int word) {
  unsigned a, b, c, d, basic = 0, extended = 0, leaf7 = 0, saved = 0;
  __get_cpuid(1, &a, &b, &basic, &d);
  __get_cpuid(0x80000001, &a, &b, &extended, &d);
  __get_cpuid_count(7, 0, &a, &leaf7, &c, &d);
  /* Wide registers count only if the operating system saves them. */
  if (basic >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  int avx = (saved & 0x06) == 0x06, avx512 = (saved & 0xE6) == 0xE6;
  const unsigned words[WORDS] = {basic, extended, basic * avx, leaf7, leaf7 * avx, leaf7 * avx512};
  return words[word];
}
#else
#include <sys/auxv.h>

static const feature known[] = {
#if defined(__aarch64__)
    {"fp", 0, 0}, {"asimd", 0, 1}, {"aes", 0, 3}, {"pmull", 0, 4}, {"sha1", 0, 5}, {"sha2", 0, 6}, {"crc32", 0, 7},
    {"atomics", 0, 8}, {"fphp", 0, 9}, {"asimdhp", 0, 10}, {"asimdrdm", 0, 12}, {"lrcpc", 0, 15}, {"dcpop", 0, 16},
    {"asimddp", 0, 20}, {"sve", 0, 22}};
#else
    {"vfp", 0, 6}, {"neon", 0, 12}, {"vfpv3", 0, 13}, {"vfpv4", 0, 16}, {"idiva", 0, 17}, {"idivt", 0, 18}};
#endif

static unsigned long feature_word(int word) {
  (void)word;
  return getauxval(AT_HWCAP);
}
#endif

static int is_in_cpuinfo(const char* name) {
  FILE* file = fopen("/proc/cpuinfo", "re");
  char word[64];
  int found = 0;
  if (!file) return 0;
  while (!found && fscanf(file, "%63s", word) == 1) found = !strcmp(word, name);
  fclose(file);
  return found;
}

static int has_feature(const char* name) {
  for (size_t i = 0; i < sizeof known / sizeof *known; ++i)
    if (!strcmp(known[i].name, name)) return feature_word(known[i].word) >> known[i].bit & 1;
  return is_in_cpuinfo(name);
}

int detops_check_cpu(void) {
  static const char* const needed[] = {CPU_FEATURE_LIST NULL};
  static int remembered = 1; /* not asked yet */
  int answer = __atomic_load_n(&remembered, __ATOMIC_RELAXED);
  if (answer > 0) {
    answer = 0;
    for (const char* const* name = needed; *name; ++name)
      if (!has_feature(*name)) answer = DETOPS_ERROR_CPU;
    __atomic_store_n(&remembered, answer, __ATOMIC_RELAXED);
  }
  return answer;
}
