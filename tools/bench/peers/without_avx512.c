// Preloaded, it hides AVX-512 from a process, so that every library takes the code for an AVX2 machine.
//
// The engines' own switches do not reach all of their kernels. Linux can make `cpuid` fault instead, and the
// handler then answers for it.
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static long allow_cpuid(int is_allowed) {
    return syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_allowed);
}

static void answer_cpuid(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((const void *)registers[REG_RIP], "\x0f\xa2", 2) != 0) {
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL},
                  NULL); // a real fault, which comes again
        return;
    }
    unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) {
        b &= ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
        c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG | bit_AVX512VPOPCNTDQ);
        d &= ~(bit_AVX512VP2INTERSECT | bit_AVX512FP16);
    }
    if (leaf == 7 && subleaf == 1) a &= ~bit_AVX512BF16;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

// The C++ compiler, which Inductor runs, would put a handler of its own in the place of that one.
sighandler_t signal(int number, sighandler_t handler) {
    struct sigaction wanted = {.sa_handler = handler, .sa_flags = SA_RESTART}, before;
    return sigaction(number, number == SIGSEGV ? NULL : &wanted, &before) == 0 ? before.sa_handler : SIG_ERR;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO}, NULL);
    if (allow_cpuid(0) != 0) {
        perror("AVX-512 cannot be hidden on this machine: arch_prctl");
        exit(EXIT_FAILURE);
    }
}
