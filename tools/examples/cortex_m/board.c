// All that a program needs to run on a Cortex-M4F or M7 with no C library: a reset handler, output through
// the debugger or emulator (semihosting), and the two library functions that an exported step calls.
#include "board.h"

#include <stddef.h>
#include <stdint.h>

void *memcpy(void *to, const void *from, size_t size) {
    for (size_t i = 0; i < size; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    for (size_t i = 0; i < size; i++) ((volatile char *)to)[i] = (char)byte;
    return to;
}

enum { WRITE_STRING = 0x04, EXIT = 0x18, APPLICATION_EXIT = 0x20026, RUN_TIME_ERROR = 0x20023 };

static void semihost(int operation, uintptr_t argument) {
    register int r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) {
    semihost(WRITE_STRING, (uintptr_t)text);
}

// From board.ld.
extern char data_start[], data_end[], data_in_flash[], zeros_start[], zeros_end[], stack_top[];
int main(void);

void board_reset(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; // turns the floating-point unit on
    __asm__ volatile("dsb\n\tisb");
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(zeros_start, 0, (size_t)(zeros_end - zeros_start));
    semihost(EXIT, main() == 0 ? APPLICATION_EXIT : RUN_TIME_ERROR);
}

static void fault(void) {
    board_print("a fault stopped the program\n");
    semihost(EXIT, RUN_TIME_ERROR);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {board_reset, fault, fault}};
