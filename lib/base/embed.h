// Puts a file of the project into the library as a string. cmake/Library.cmake tells the assembler where the
// project is, and lists the files that are embedded.
#pragma once

#define EMBED(name, path)                                                                                    \
    extern const char name[];                                                                                \
    __asm__(".pushsection .rodata\n.globl " #name "\n.hidden " #name "\n" #name ":\n.incbin \"" PROJECT_ROOT \
            "/" path "\"\n.byte 0\n.popsection")
