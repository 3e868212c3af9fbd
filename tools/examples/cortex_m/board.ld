/* A part with 256 KB of flash and 128 KB of RAM. A program that needs more fails to link. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 128K
}
ENTRY(board_reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    /* The stack is lowest, so that an overflow leaves RAM and cannot damage a variable. */
    .stack (NOLOAD) : { . += 8K; stack_top = .; } > RAM
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_in_flash = LOADADDR(.data);
    .bss (NOLOAD) : { zeros_start = .; *(.bss*) zeros_end = .; } > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}
